require("./scenarios.cjs")(require);

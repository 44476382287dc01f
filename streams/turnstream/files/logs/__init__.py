"""The logs that coding agents keep on a developer's machine, as turns."""

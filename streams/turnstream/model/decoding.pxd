# No C types: compiling spares each record an interpreted call.

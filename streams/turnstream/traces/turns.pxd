# Compiled as it stands: it needs no C types.

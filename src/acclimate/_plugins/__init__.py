"""The plug-ins, which `--with` adds to a method. Each is a `Component`, and runs after the method's own hooks."""

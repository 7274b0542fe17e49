"""An Android phone, reached through the system's adb and a small native runner."""

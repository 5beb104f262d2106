"""The backends that ship with the core. Each is imported only when its library is selected."""

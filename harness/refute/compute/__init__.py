"""Jobs, and the devices that do them. Torch is imported only when something is missing from the store."""

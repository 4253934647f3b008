"""Device-specific back ends of the engine's operations."""

"""What a quantised or distilled model lost against its reference."""

"""The scoring rules that `decompose` takes."""

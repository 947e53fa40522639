"""The proper scores that `decompose` takes."""

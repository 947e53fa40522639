"""The commands of `bregma`, each in the module of its name."""

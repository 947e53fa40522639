"""The experiments of the two papers, rerun through bregma's public interface."""

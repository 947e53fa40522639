"""Approximating a belief by KL(belief‖q), after Leike and Enßlin."""

//! The processor's floating-point mode, which belongs to a thread and which callers may change.
//!
//! `torch.set_flush_denormal(True)`, XLA and libraries built with `-ffast-math` make a thread read
//! tiny numbers as 0. A probability of 1e-40 would then rule its class out. The kernels, like all
//! Rust code, assume the IEEE default: subnormal numbers count, and rounding is to nearest.

/// Holds this thread in the default mode until it is dropped. Threads started meanwhile begin in
/// that mode too.
pub struct StandardFloatMode {
    callers: register::Mode,
}

impl StandardFloatMode {
    #[must_use]
    pub fn enter() -> Self {
        let callers = register::read();
        register::write(register::STANDARD);
        StandardFloatMode { callers }
    }
}

impl Drop for StandardFloatMode {
    fn drop(&mut self) {
        register::write(self.callers);
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Mode = u32;
    /// MXCSR with every exception masked, and nothing else set.
    pub const STANDARD: Mode = 0x1F80;

    pub fn read() -> Mode {
        let mut mode = 0;
        // SAFETY: this only stores four bytes to `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
        mode
    }

    pub fn write(mode: Mode) {
        // SAFETY: `mode` is the default, or the caller's own when control is about to return to it.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Mode = u64;
    /// FPCR with nothing set.
    pub const STANDARD: Mode = 0;

    pub fn read() -> Mode {
        let mode;
        // SAFETY: this only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    pub fn write(mode: Mode) {
        // SAFETY: `mode` is the default, or the caller's own when control is about to return to it.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// PyTorch changes the mode on no other architecture.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Mode = u8;
    pub const STANDARD: Mode = 0;

    pub fn read() -> Mode {
        STANDARD
    }

    pub fn write(_: Mode) {}
}

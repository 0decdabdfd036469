//! The Rust type that data came to a device as, and whether it can be what a plan reads.

use std::fmt;

use crate::ElementType;

/// It is known by its name, so that this crate need not depend on those of `bf16` and `Complex`. One that is not
/// recognised passes every check.
#[derive(Clone, Copy)]
pub(crate) struct HostType(&'static str);

impl HostType {
    pub(crate) fn of<T>() -> Self {
        Self(std::any::type_name::<T>())
    }

    fn name(self) -> &'static str {
        self.0.strip_prefix("half::").and_then(|path| path.rsplit("::").next()).unwrap_or(self.0)
    }

    /// Whether reading it as `element` can only be a mistake. Integers may be the bits of anything but other integers.
    pub(crate) fn contradicts(self, element: ElementType) -> bool {
        use ElementType::{Bf16, F16, F32, F64, I32, I64};
        let (is_index, real) = (matches!(element, I32 | I64), element.real());
        match self.name() {
            "f32" | "num_complex::Complex<f32>" => real != F32,
            "f64" | "num_complex::Complex<f64>" => real != F64,
            "bf16" => real != Bf16,
            "f16" => real != F16,
            "i16" | "u16" => is_index,
            "i32" | "u32" => element == I64,
            "i64" | "u64" => element == I32,
            "isize" | "usize" => is_index && element.bytes() != size_of::<usize>(),
            _ => false,
        }
    }
}

impl fmt::Display for HostType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

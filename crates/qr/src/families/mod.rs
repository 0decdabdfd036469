//! The families of kernels that factor. Each turns a problem into launches, and touches no device.

pub(crate) mod blocked;
pub(crate) mod packed;
pub(crate) mod planner;
pub(crate) mod portable;
pub(crate) mod strips;

use std::sync::LazyLock;

use kernwright_tuning::Families;

use self::planner::Request;

/// Where the rules of two families pick a candidate, the earlier family's is taken.
pub(crate) static FAMILIES: LazyLock<Families<Request>> = LazyLock::new(|| {
    Families::default()
        .with::<packed::Packed>()
        .with::<strips::thin::Thin>()
        .with::<blocked::tcgen05::OnTcgen05>()
        .with::<strips::Strips>()
        .with::<blocked::Blocked>()
        .with::<portable::held::Held>()
        .with::<portable::Portable>()
});

//! The table of winners that ships with a kernel: one line for each model of GPU and bucket.

use gpu_core::{Capabilities, Identity};

use crate::{Key, Space};

impl Space {
    /// The line of a shipped table that gives `candidate` for `key` on a device with `caps`. It leaves out the driver,
    /// the compiler and the source, so that it survives their updates.
    pub fn shipped_line_on(caps: &Capabilities, key: &Key, candidate: &str) -> String {
        let Identity { architecture, vendor_id, device_id, name, .. } = &caps.identity;
        // wgpu counts no multiprocessors, and its architecture is only the API, which every vendor has.
        let model = match (caps.multiprocessors, vendor_id, device_id) {
            (1.., ..) => architecture.clone(),
            (0, Some(vendor), Some(device)) => format!("{architecture} {vendor:04x}:{device:04x}"),
            (0, ..) => format!("{architecture} {name}"),
        };
        line(&model, key, candidate)
    }

    /// As [`shipped_line_on`](Self::shipped_line_on), for CUDA and HIP.
    #[deprecated(note = "on wgpu its line names no device, and is never matched; use `shipped_line_on`")]
    pub fn shipped_line(key: &Key, candidate: &str) -> String {
        line(&key.architecture, key, candidate)
    }

    /// The name of the candidate on each line of the shipped table.
    #[doc(hidden)]
    pub fn shipped_names(&self) -> impl Iterator<Item = &str> {
        self.shipped.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit('\t').next())
    }

    pub(crate) fn shipped(&self, caps: &Capabilities, key: &Key) -> Option<usize> {
        let start = Self::shipped_line_on(caps, key, "");
        self.find(self.shipped.lines().find_map(|line| line.strip_prefix(&start))?)
    }
}

fn line(model: &str, key: &Key, candidate: &str) -> String {
    let Key { multiprocessors, operation, settings, .. } = key;
    format!("{model}\t{multiprocessors}\t{operation}\t{settings}\t{}\t{candidate}", key.shape())
}

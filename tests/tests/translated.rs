//! Every WGSL kernel in f32 needs no optional feature, and translates to MSL and HLSL. Those are not compiled.

use std::collections::HashSet;

use gpu_core::{ElementType, profiles};
use kernwright_tests::inventory::kernels;
use kernwright_tests::record;
use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};

#[test]
fn to_msl_and_hlsl() {
    let mut caps = profiles::webgpu_minimum();
    // wgpu has f64 on Vulkan alone, but the inventory asks for it.
    caps.element_types.push(ElementType::F64);
    caps.limits.shared_bytes = 32 << 10;
    caps.limits.region_bytes = 1 << 30;
    let mut entries = kernels(&caps).unwrap();
    entries.retain(|entry| {
        !entry.kernel.source().unwrap().contains(include_str!("../../kernels-wgsl/src/qr/f64.wgsl"))
    });
    for kernel in entries.iter().map(|entry| &entry.kernel) {
        let module = naga::front::wgsl::parse_str(&kernel.source().unwrap()).unwrap();
        let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module).unwrap();
        let options = msl::Options { lang_version: (2, 1), ..Default::default() };
        let (_, names) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        assert!(names.entry_point_names[0].is_ok(), "{kernel}: {:?}", names.entry_point_names);
        let (mut text, options, pipeline) = (String::new(), Default::default(), Default::default());
        let names = hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None).unwrap();
        assert!(names.entry_point_names[0].is_ok(), "{kernel}: {:?}", names.entry_point_names);
    }
    let sources = include_str!("../../kernels-wgsl/src/lib.rs").matches("pub static ").count();
    let translated: HashSet<_> = entries.iter().map(|entry| entry.kernel.entry()).collect();
    assert_eq!(translated.len(), sources, "{translated:?}");
    record("wgpu (translated only): MSL and HLSL", [entries.len(), 0, 0, 0], "");
}

//! Every WGSL kernel in f32 needs no optional feature, and translates to MSL and HLSL. The one on cooperative
//! matrices of 16 x 16, which only Vulkan has, translates to SPIR-V. None of those is compiled.

use std::collections::HashSet;

use gpu_core::{ArtifactFormat, Kernel, MatrixUnit, window_binding};
use kernwright_tests::inventory::{declarations, kernels, roomy_webgpu, wgsl_kernels};
use kernwright_tests::record;
use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};

/// The uniform has a word for each region and scalar that a launch passes, in order, and each region has its binding.
fn expect_bindings_as_declared(kernel: &Kernel, module: &naga::Module) {
    let arguments = kernel.declaration().expect("every kernel is declared").arguments;
    let at = |binding| {
        let mut variables = module.global_variables.iter().map(|(_, variable)| variable);
        variables.find(|variable| variable.binding.is_some_and(|own| own.binding == binding)).unwrap()
    };
    let naga::TypeInner::Struct { members, .. } = &module.types[at(0).ty].inner else { panic!("{kernel}") };
    let found: Vec<_> = members.iter().map(|member| (member.name.clone().unwrap(), member.offset)).collect();
    let names = arguments.regions().map(|region| region.name.to_owned()).chain(arguments.scalars());
    assert_eq!(found, names.zip((0..).step_by(size_of::<u32>())).collect::<Vec<_>>(), "{kernel}");
    for (index, region) in arguments.regions().enumerate() {
        assert!(at(window_binding(index, 0)).name.as_ref().unwrap().starts_with(region.name), "{kernel}");
    }
}

/// Translates it to MSL as the backend has wgpu do, and returns whether one invocation then zeroes workgroup memory.
fn zeroes_on_metal(kernel: &Kernel, module: &naga::Module, info: &naga::valid::ModuleInfo) -> bool {
    let translated = |zero_initialize_workgroup_memory| {
        let options =
            msl::Options { lang_version: (2, 1), zero_initialize_workgroup_memory, ..Default::default() };
        let (text, names) = msl::write_string(module, info, &options, &Default::default()).unwrap();
        assert!(names.entry_point_names[0].is_ok(), "{kernel}: {:?}", names.entry_point_names);
        text
    };
    translated(kernel.needs_zeroed_memory()) != translated(false)
}

#[test]
fn a_users_own_kernel_still_has_its_memory_zeroed_on_metal() {
    const SOURCE: &[&str] =
        &["var<workgroup> shared_sum: u32; @compute @workgroup_size(2) fn own() { shared_sum += 1u; }"];
    let module = naga::front::wgsl::parse_str(SOURCE[0]).unwrap();
    let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module).unwrap();
    assert!(zeroes_on_metal(&Kernel::from_text(ArtifactFormat::Wgsl, "own", SOURCE), &module, &info));
}

#[test]
fn to_msl_and_hlsl() {
    let (mut all, mut caps) = (wgsl_kernels().unwrap(), roomy_webgpu());
    assert!(all.iter().any(|kernel| kernel.windows(0) > 1));
    caps.matrix_units.push(MatrixUnit::Cooperative);
    (caps.subgroups.operations, caps.subgroups.min_size) = (true, 32);
    let needs_features = |kernel: &Kernel| {
        ["enable f16", "subgroupShuffle"].iter().any(|word| kernel.source().unwrap().contains(word))
    };
    all.extend(kernels(&caps).unwrap().into_iter().map(|entry| entry.kernel).filter(needs_features));
    // wgpu has f64 on Vulkan alone.
    all.retain(|kernel| !kernel.source().unwrap().contains("enable wgpu_f64"));
    for kernel in &all {
        let module = naga::front::wgsl::parse_str(&kernel.source().unwrap()).unwrap();
        expect_bindings_as_declared(kernel, &module);
        let allowed = if needs_features(kernel) { Capabilities::all() } else { Capabilities::empty() };
        let info = Validator::new(ValidationFlags::all(), allowed).validate(&module).unwrap();
        if kernel.entry().ends_with("_cooperative") {
            spv::write_vec(
                &module,
                &info,
                &spv::Options { lang_version: (1, 5), ..Default::default() },
                None,
            )
            .unwrap();
            continue;
        }
        assert!(!zeroes_on_metal(kernel, &module, &info), "{kernel}");
        let (mut text, options, pipeline) = (String::new(), Default::default(), Default::default());
        let names = hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None).unwrap();
        assert!(names.entry_point_names[0].is_ok(), "{kernel}: {:?}", names.entry_point_names);
    }
    let in_wgsl = declarations()
        .into_iter()
        .filter(|one| one.sources.iter().any(|source| source.format == ArtifactFormat::Wgsl));
    let translated: HashSet<_> = all.iter().map(Kernel::entry).collect();
    assert_eq!(translated, in_wgsl.map(|declaration| declaration.entry).collect());
    record("wgpu (translated only): MSL and HLSL", [all.len(), 0, 0, 0], "");
}

//! Fills a WGSL kernel's workgroup memory with NaN and all ones before it starts. wgpu does not zero it for a
//! declared kernel, so one that reads what it has not written must fail here, whatever a device leaves there.

use naga::{AddressSpace, ArraySize, Handle, Module, Scalar, ScalarKind, Type, TypeInner};

/// `source`, whose function `entry` first poisons every workgroup variable.
pub(super) fn poisoned(source: &str, entry: &str) -> String {
    let module = naga::front::wgsl::parse_str(source).expect("the kernel is valid");
    let entry_point = &module.entry_points[0];
    let is_index = |argument: &&naga::FunctionArgument| {
        argument.binding == Some(naga::Binding::BuiltIn(naga::BuiltIn::LocalInvocationIndex))
    };
    let thread =
        entry_point.function.arguments.iter().find(is_index).and_then(|argument| argument.name.as_ref());
    let (thread, threads) = (thread.expect("it takes its local index"), entry_point.workgroup_size[0]);
    // NaN cannot be made in a constant expression.
    let mut prologue = format!("let poison = {thread} | 0xffffffffu;");
    for (_, variable) in
        module.global_variables.iter().filter(|(_, one)| one.space == AddressSpace::WorkGroup)
    {
        let (mut place, mut count, mut inner) = (variable.name.clone().unwrap_or_default(), 1, variable.ty);
        while let TypeInner::Array { base, size: ArraySize::Constant(size), .. } = module.types[inner].inner {
            place += &format!("[at / {count}u % {size}u]");
            (count, inner) = (count * size.get(), base);
        }
        let store = store(&module, inner, &place);
        prologue += &format!("for (var at = {thread}; at < {count}u; at += {threads}u) {{ {store} }}");
    }
    let (before, rest) = source.split_once(&format!("fn {entry}(")).expect("it has its entry point");
    let (signature, body) = rest.split_once('{').expect("that has a body");
    format!("{before}fn {entry}({signature}{{ {{ {prologue} }} workgroupBarrier(); {body}")
}

/// The statements by which one invocation poisons all of `place`.
fn store(module: &Module, of_type: Handle<Type>, place: &str) -> String {
    let value = |scalar: Scalar| match (scalar.kind, scalar.width) {
        (ScalarKind::Uint, _) => "poison".into(),
        (ScalarKind::Sint, _) => "i32(poison)".into(),
        (_, bytes) => format!("f{}(bitcast<f32>(poison))", 8 * bytes),
    };
    match module.types[of_type].inner {
        TypeInner::Scalar(scalar) => format!("{place} = {};", value(scalar)),
        TypeInner::Vector { size, scalar } => format!("{place} = vec{}({});", size as u8, value(scalar)),
        TypeInner::Atomic(scalar) => format!("atomicStore(&{place}, {});", value(scalar)),
        TypeInner::Struct { ref members, .. } => {
            let field = |member: &naga::StructMember| {
                store(module, member.ty, &format!("{place}.{}", member.name.as_deref().unwrap_or_default()))
            };
            members.iter().map(field).collect()
        }
        TypeInner::Array { base, size: ArraySize::Constant(size), .. } => {
            (0..size.get()).map(|index| store(module, base, &format!("{place}[{index}]"))).collect()
        }
        ref other => unimplemented!("poison for {other:?}"),
    }
}

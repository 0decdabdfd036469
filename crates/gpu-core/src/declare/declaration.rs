//! A kernel's declaration, as the plain data that the macros make.

use crate::ArtifactFormat;

/// All that is declared of one kernel.
#[derive(Debug)]
pub struct Declaration {
    /// The function to launch.
    pub entry: &'static str,
    /// Its source in each language. A device takes the first that it accepts.
    pub sources: &'static [Source],
    /// What is fixed when it is compiled.
    pub constants: &'static [ConstantField],
    /// The enums that it needs beside those of its constants and arguments.
    pub enums: &'static [Kind],
    /// What each launch passes.
    pub arguments: &'static Group,
}

/// A kernel's main file, and the means to read what that includes.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    /// Its language.
    pub format: ArtifactFormat,
    /// The folder of its kernel crate's sources, from the root of the workspace, ending in `/`.
    pub folder: &'static str,
    /// The file, within that folder.
    pub file: &'static str,
    /// The header, within that folder, that has the element types of its regions. WGSL needs none.
    pub types: &'static str,
    /// Gives the text at a path from the root of the workspace.
    pub read: fn(&str) -> Option<&'static str>,
}

impl Source {
    /// One whose element types need no header.
    pub const fn new(
        format: ArtifactFormat,
        folder: &'static str,
        file: &'static str,
        read: fn(&str) -> Option<&'static str>,
    ) -> Self {
        Self { format, folder, file, types: "", read }
    }

    /// Sets [`types`](Self::types).
    #[must_use]
    pub const fn with_types(self, types: &'static str) -> Self {
        Self { types, ..self }
    }

    /// The main file, from the root of the workspace.
    pub fn path(&self) -> String {
        format!("{}{}", self.folder, self.file)
    }

    /// The generated header of a CUDA or HIP kernel: `qr/strip.cu` includes `qr/arguments/strip.cuh`.
    pub fn header_path(&self) -> String {
        let path = self.path();
        let (folder, name) = path.rsplit_once('/').unwrap_or((".", &path));
        format!("{folder}/arguments/{}.cuh", name.split_once('.').map_or(name, |(stem, _)| stem))
    }
}

/// A compile-time constant. A kernel has it under its name in capitals.
#[derive(Debug)]
pub struct ConstantField {
    /// Its name in Rust.
    pub name: &'static str,
    /// The lines of its documentation.
    pub doc: &'static [&'static str],
    /// Its type.
    pub kind: Kind,
    /// A usual value, with which an editor reads the kernel.
    pub example: fn() -> i32,
}

/// A struct of arguments.
#[derive(Debug)]
pub struct Group {
    /// Its name in Rust, which a nested one keeps in CUDA.
    pub name: &'static str,
    /// Its fields, as they were declared.
    pub fields: &'static [Field],
}

/// One argument.
#[derive(Debug)]
pub struct Field {
    /// Its name in every language.
    pub name: &'static str,
    /// The lines of its documentation.
    pub doc: &'static [&'static str],
    /// Its type.
    pub kind: Kind,
    /// For a region, the type of its elements under the keys `cuda` and `wgsl`.
    pub elements: &'static [(&'static str, &'static str)],
}

/// The type of an argument or a constant.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// A TMA descriptor.
    TensorMap,
    /// A part of a buffer.
    Region,
    /// One that may be absent. The kernel also gets the flag `has_<name>`.
    OptionalRegion,
    /// A size, an index or a flag.
    Integer,
    /// One of a few named values.
    Choice(&'static Choices),
    /// A struct of integers and choices. WGSL has its fields as `<name>_<field>`.
    Group(&'static Group),
}

/// An enum. A kernel has its variants in capitals, with underscores between their words.
#[derive(Debug)]
pub struct Choices {
    /// Its name in Rust and CUDA.
    pub name: &'static str,
    /// Each variant's name in Rust, and its value.
    pub variants: &'static [(&'static str, i32)],
}

impl Group {
    /// Its regions, in the order of [`Launch::regions`](crate::Launch::regions).
    pub fn regions(&self) -> impl Iterator<Item = &'static Field> + use<> {
        self.fields.iter().filter(|field| matches!(field.kind, Kind::Region | Kind::OptionalRegion))
    }

    /// Its tensor maps, in the order of [`Launch::tensor_maps`](crate::Launch::tensor_maps).
    pub fn tensor_maps(&self) -> impl Iterator<Item = &'static Field> + use<> {
        self.fields.iter().filter(|field| matches!(field.kind, Kind::TensorMap))
    }

    /// The flat names of its scalars, in the order of [`Launch::scalars`](crate::Launch::scalars).
    pub fn scalars(&self) -> Vec<String> {
        let names = |field: &Field| match field.kind {
            Kind::TensorMap | Kind::Region => Vec::new(),
            Kind::OptionalRegion => vec![format!("has_{}", field.name)],
            Kind::Integer | Kind::Choice(_) => vec![field.name.into()],
            Kind::Group(group) => {
                group.scalars().iter().map(|inner| format!("{}_{inner}", field.name)).collect()
            }
        };
        self.fields.iter().flat_map(names).collect()
    }
}

//! The macros that declare kernels. [The module](super) has an example.

/// Declares a struct of a kernel's arguments, or of scalars that several kernels' arguments nest.
///
/// A field is a [`Region`](crate::Region) or an `Option` of one, with its element type in each language; a
/// [`TensorMap`](crate::TensorMap); an integer or a `bool`; a [`choices!`](crate::choices) enum; or a nested struct.
#[doc(hidden)]
#[macro_export]
macro_rules! arguments {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[doc = $doc:literal])*
            $field:ident: $type:ty $(as { $($language:ident: $element:literal),+ })?
        ),* $(,)?}
    ) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[doc = $doc])* $visibility $field: $type,)*
        }

        impl $crate::declare::Arguments for $name {
            const GROUP: &'static $crate::declare::Group = &$crate::declare::Group {
                name: stringify!($name),
                fields: &[$($crate::declare::Field {
                    name: stringify!($field),
                    doc: &[$($doc),*],
                    kind: <$type as $crate::declare::Argument>::KIND,
                    elements: &[$($((stringify!($language), $element)),+)?],
                }),*],
            };
        }

        impl $crate::declare::Argument for $name {
            const KIND: $crate::declare::Kind =
                $crate::declare::Kind::Group(<Self as $crate::declare::Arguments>::GROUP);

            fn pass(self, launch: &mut $crate::Launch) {
                $($crate::declare::Argument::pass(self.$field, launch);)*
            }
        }
    };
}

/// Declares a kernel: a struct of its constants, each with a usual value, and then its entry, sources and arguments.
///
/// `enums`, if given, are those that it needs though no constant or argument has them.
/// `finish`, if given, is a `fn(Kernel) -> Kernel` that every specialisation goes through.
#[doc(hidden)]
#[macro_export]
macro_rules! kernel {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[doc = $doc:literal])*
            $field:ident: $type:ty = $example:expr
        ),* $(,)?}
        entry: $entry:literal,
        sources: [$($source:expr),+ $(,)?],
        arguments: $arguments:ty,
        $(enums: [$($enum:ty),+],)?
        $(finish: $finish:expr,)?
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug)]
        $visibility struct $name {
            $($(#[doc = $doc])* $visibility $field: $type,)*
        }

        const _: () = {
            static DECLARED: $crate::declare::Declaration = $crate::declare::Declaration {
                entry: $entry,
                sources: &[$($source),+],
                constants: &[$($crate::declare::ConstantField {
                    name: stringify!($field),
                    doc: &[$($doc),*],
                    kind: <$type as $crate::declare::Argument>::KIND,
                    example: || <$type as $crate::declare::Constant>::value($example),
                }),*],
                enums: &[$($(<$enum as $crate::declare::Argument>::KIND),+)?],
                arguments: <$arguments as $crate::declare::Arguments>::GROUP,
            };

            impl $crate::declare::Specialise for $name {
                type Arguments = $arguments;
                const DECLARATION: &'static $crate::declare::Declaration = &DECLARED;

                fn on(self, caps: &$crate::Capabilities) -> $crate::declare::Specialised<$arguments> {
                    let values = [$($crate::declare::Constant::value(self.$field)),*];
                    $crate::declare::Specialised::new(&DECLARED, &values, caps)$(.map($finish))?
                }
            }
        };
    };
}

/// Declares an enum that kernels get too, as an argument or as a constant.
#[doc(hidden)]
#[macro_export]
macro_rules! choices {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $name:ident {
            $($(#[$variant_attribute:meta])* $variant:ident $(= $value:literal)?),+ $(,)?
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $visibility enum $name {
            $($(#[$variant_attribute])* $variant $(= $value)?,)+
        }

        impl $crate::declare::Argument for $name {
            const KIND: $crate::declare::Kind = $crate::declare::Kind::Choice(&$crate::declare::Choices {
                name: stringify!($name),
                variants: &[$((stringify!($variant), Self::$variant as i32)),+],
            });

            fn pass(self, launch: &mut $crate::Launch) {
                launch.scalars.push(self as u64);
            }
        }

        impl $crate::declare::Constant for $name {
            fn value(self) -> i32 {
                self as i32
            }
        }
    };
}

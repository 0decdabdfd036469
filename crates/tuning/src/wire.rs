//! Little-endian, unpadded encoding, for both file formats.

use crate::Error;

pub(crate) trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);

    /// Takes a value off the front of `input`. It allocates no more than it takes.
    fn take(input: &mut &[u8]) -> Result<Self, Error>;
}

pub(crate) const SHORT: Error = Error::Damaged("it is cut short");

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }

            fn take(input: &mut &[u8]) -> Result<Self, Error> {
                let (bytes, rest) = input.split_first_chunk().ok_or(SHORT)?;
                *input = rest;
                Ok(Self::from_le_bytes(*bytes))
            }
        }
    )+};
}

integers!(u8, u32, u64);

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        match u8::take(input)? {
            byte @ (0 | 1) => Ok(byte == 1),
            _ => Err(Error::Damaged("a flag is neither 0 nor 1")),
        }
    }
}

impl Wire for [u32; 3] {
    fn put(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|value| value.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        Ok([u32::take(input)?, u32::take(input)?, u32::take(input)?])
    }
}

/// Takes a u32 count, and then that many items of `size` bytes.
fn counted<'a>(input: &mut &'a [u8], size: usize) -> Result<&'a [u8], Error> {
    let bytes = (u32::take(input)? as usize).saturating_mul(size);
    input.split_off(..bytes).ok_or(SHORT)
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.extend(self.as_bytes());
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        str::from_utf8(counted(input, 1)?).map(Self::from).map_err(|_| Error::Damaged("a name is not UTF-8"))
    }
}

impl Wire for Vec<u64> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        Ok(counted(input, 8)?.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes)).collect())
    }
}

/// Declares structs that are encoded, and sorted, field by field in order.
macro_rules! wire_structs {
    ($($(#[$outer:meta])* pub struct $name:ident { $($(#[$doc:meta])* pub $field:ident: $type:ty,)+ })+) => {$(
        $(#[$outer])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)+ }

        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)+
            }

            fn take(input: &mut &[u8]) -> Result<Self, $crate::Error> {
                Ok(Self { $($field: $crate::wire::Wire::take(input)?,)+ })
            }
        }
    )+};
}
pub(crate) use wire_structs;

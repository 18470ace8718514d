//! Immutable arrays of numbers, shared without a copy.

use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytemuck::Pod;
use bytes::Bytes;

use super::{Bf16, Draft, F16};
use crate::error::Result;
use crate::memory::{Aligned, LINE};

/// Values that belong to whoever made them: a `Vec`, a NumPy array or a mapped file.
#[derive(Clone)]
pub struct Buffer<T> {
    bytes: Bytes,
    element: PhantomData<T>,
}

impl<T: Pod + Send> Buffer<T> {
    /// Keeps `owner` alive for as long as its values are in use.
    pub fn new(owner: impl Deref<Target = [T]> + Send + 'static) -> Self {
        struct AsBytes<O>(O);
        impl<T: Pod, O: Deref<Target = [T]>> AsRef<[u8]> for AsBytes<O> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Self { bytes: Bytes::from_owner(AsBytes(owner)), element: PhantomData }
    }

    /// The values of an array that others hold too.
    pub fn shared(values: Arc<Draft<T>>) -> Self
    where
        T: Sync,
    {
        struct Shared<T>(Arc<Draft<T>>);
        impl<T: Pod> Deref for Shared<T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                &self.0
            }
        }
        Self::new(Shared(values))
    }

    /// Its values from the start of a cache line. Those of a file are; those of a pickle are copied.
    pub fn aligned(self) -> Result<Self> {
        if self.as_ptr().align_offset(LINE) == 0 {
            return Ok(self);
        }
        let mut copy = Aligned::zeroed(self.len())?;
        copy.copy_from_slice(&self);
        Ok(Self::new(copy))
    }

    /// The same bytes as another type, of the same alignment. If they make no whole number of those,
    /// it is empty.
    pub fn cast<U: Pod>(self) -> Buffer<U> {
        const { assert!(align_of::<U>() == align_of::<T>()) };
        Buffer { bytes: self.bytes, element: PhantomData }
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        let bytes = self.bytes.slice(range.start * size_of::<T>()..range.end * size_of::<T>());
        Self { bytes, element: PhantomData }
    }
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self { bytes: Bytes::new(), element: PhantomData }
    }
}

impl<T: Pod + Send> From<Vec<T>> for Buffer<T> {
    fn from(values: Vec<T>) -> Self {
        Self::new(values)
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // An empty slice can fail, as its address need not be aligned.
        bytemuck::try_cast_slice(&self.bytes).unwrap_or_default()
    }
}

/// A type of number that a file can hold.
pub trait Element: Pod + Send + Sync {
    fn wrap(buffer: Buffer<Self>) -> Array;
    fn unwrap(array: &Array) -> Option<&Buffer<Self>>;
}

macro_rules! arrays {
    ($($variant:ident($type:ty)),+) => {
        /// A buffer of any [`Element`].
        #[derive(Clone)]
        pub enum Array {
            $($variant(Buffer<$type>)),+
        }
        impl Array {
            pub fn bytes(&self) -> usize {
                match self {
                    $(Self::$variant(buffer) => buffer.bytes.len()),+
                }
            }
        }
        $(impl Element for $type {
            fn wrap(buffer: Buffer<Self>) -> Array {
                Array::$variant(buffer)
            }

            fn unwrap(array: &Array) -> Option<&Buffer<Self>> {
                if let Array::$variant(buffer) = array { Some(buffer) } else { None }
            }
        })+
    };
}
arrays!(U8(u8), I8(i8), F16(F16), Bf16(Bf16), U32(u32), I32(i32), I64(i64), F32(f32), F64(f64));

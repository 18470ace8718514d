//! Immutable arrays of numbers, shared without a copy.

use std::marker::PhantomData;
use std::ops::{Deref, Range};

use bytemuck::Pod;
use bytes::Bytes;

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

    pub fn slice(&self, range: Range<usize>) -> Self {
        let bytes = self.bytes.slice(range.start * size_of::<T>()..range.end * size_of::<T>());
        Self { bytes, element: PhantomData }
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
        // Only an empty slice can fail, as its address need not be aligned.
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
arrays!(U8(u8), U32(u32), I32(i32), I64(i64), F32(f32), F64(f64));

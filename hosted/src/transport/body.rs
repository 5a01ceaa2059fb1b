//! The bytes of a packet.

use std::ops::Deref;

use bytes::Bytes;

use super::Buffer;

/// Below this, a copy is cheaper than the bookkeeping that shares a buffer.
const MIN_LENT_BYTES: usize = 1 << 10;

#[derive(Debug)]
pub(crate) enum Body {
    /// Moved to its one receiver.
    Owned(Buffer),
    /// Read by several receivers, while a relay keeps it.
    Shared(Bytes),
}

impl Body {
    pub(crate) fn into_buffer(self) -> Buffer {
        match self {
            Self::Owned(buffer) => buffer,
            Self::Shared(bytes) => Buffer::from_vec(bytes.into()),
        }
    }
}

impl From<Buffer> for Body {
    fn from(buffer: Buffer) -> Self {
        Self::Owned(buffer)
    }
}

impl From<Body> for Bytes {
    fn from(body: Body) -> Self {
        match body {
            Body::Owned(buffer) if buffer.is_empty() => Self::new(),
            Body::Owned(buffer) if buffer.len() < MIN_LENT_BYTES => Self::copy_from_slice(&buffer),
            Body::Owned(buffer) => Self::from_owner(buffer),
            Body::Shared(bytes) => bytes,
        }
    }
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Owned(buffer) => buffer,
            Self::Shared(bytes) => bytes,
        }
    }
}

//! The user's hook for opening byte streams.

use std::sync::Arc;
use std::{fmt, io};

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Address;

pub(crate) trait ByteStream: AsyncRead + AsyncWrite + Send {}

impl<S: AsyncRead + AsyncWrite + Send> ByteStream for S {}

pub(crate) type CustomStream = std::pin::Pin<Box<dyn ByteStream>>;

type Open = dyn Fn(Address) -> BoxFuture<'static, io::Result<CustomStream>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct TransportHook(Arc<Open>);

impl TransportHook {
    pub(super) fn new<F, S>(open: impl Fn(Address) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        Self(Arc::new(move |address| {
            let opening = open(address);
            Box::pin(async move { Ok(Box::pin(opening.await?) as CustomStream) })
        }))
    }

    pub(crate) async fn open(&self, address: &Address) -> io::Result<CustomStream> {
        (self.0)(address.clone()).await
    }
}

impl fmt::Debug for TransportHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransportHook").finish_non_exhaustive()
    }
}

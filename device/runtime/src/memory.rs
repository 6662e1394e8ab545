//! Memory that a GPU can reach. Device addresses are raw pointers that the host must not follow.

use std::os::fd::OwnedFd;
use std::ptr::with_exposed_provenance_mut as pointer;

use crate::{Caching, Error, Gpu, Place, Token};

impl Gpu {
    /// Ordinary device memory. It is not cleared.
    pub fn allocate(&self, size: usize) -> Result<Buffer, Error> {
        self.allocate_as(size, Caching::CoarseGrained)
    }

    /// As [`Gpu::allocate`], with a choice of caching.
    pub fn allocate_as(&self, size: usize, caching: Caching) -> Result<Buffer, Error> {
        // Drivers refuse a size of zero.
        Ok(Buffer { address: self.driver.allocate(size.max(1), caching)?, gpu: self.clone() })
    }

    /// Pins host memory and lets kernels reach it.
    ///
    /// # Safety
    /// The range stays mapped and writable until the result is dropped.
    pub unsafe fn register_host(
        &self,
        start: *mut u8,
        size: usize,
    ) -> Result<HostRegistration, Error> {
        let host = start.expose_provenance();
        // SAFETY: the caller's promise.
        let device = unsafe { self.driver.register_host(host, size) }?;
        Ok(HostRegistration { gpu: self.clone(), host, device })
    }

    /// Lets kernels reach whole pages of another device's registers, such as a NIC's doorbells.
    ///
    /// # Safety
    /// As for [`Gpu::register_host`].
    pub unsafe fn register_io(
        &self,
        start: *mut u8,
        size: usize,
    ) -> Result<HostRegistration, Error> {
        let host = start.expose_provenance();
        // SAFETY: the caller's promise.
        let device = unsafe { self.driver.register_io(host, size) }?;
        Ok(HostRegistration { gpu: self.clone(), host, device })
    }

    /// A dma-buf through which a NIC can reach whole pages of device memory, and where they start in it.
    pub fn export_dma_buf(&self, start: *mut u8, size: usize) -> Result<(OwnedFd, usize), Error> {
        // HIP exports a whole allocation, whatever part it is asked for.
        let (first, _) = self.driver.extent(start.addr())?;
        let offset = start.addr() - first;
        Ok((self.driver.export_dma_buf(first, offset + size)?, offset))
    }

    /// Pinned host memory, which kernels reach at the same address. It is not cleared.
    pub fn allocate_host(&self, size: usize) -> Result<HostBuffer, Error> {
        Ok(HostBuffer { address: self.driver.allocate_host(size.max(1))?, gpu: self.clone() })
    }

    /// Maps another process's buffer.
    ///
    /// # Safety
    /// `token` came from [`Buffer::share`] on this node, and that buffer still lives.
    pub unsafe fn open_shared(&self, token: &Token) -> Result<PeerBuffer, Error> {
        // SAFETY: the caller's promise.
        Ok(PeerBuffer { address: unsafe { self.driver.open_shared(token) }?, gpu: self.clone() })
    }

    /// Lets this GPU reach a buffer that this process made, on whichever GPU.
    pub fn reach(&self, buffer: &Buffer) -> Result<(), Error> {
        let owner = buffer.gpu.properties().ordinal;
        if owner == self.properties().ordinal { Ok(()) } else { self.driver.enable_peer(owner) }
    }

    /// Where `address` lies.
    pub fn place_of(&self, address: *const u8) -> Result<Place, Error> {
        self.driver.place_of(address.addr())
    }
}

macro_rules! owned_addresses {
    ($($(#[$doc:meta])* $name:ident, $release:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name {
            gpu: Gpu,
            address: usize,
        }

        impl $name {
            /// Its address, aligned to 256 bytes.
            pub fn as_ptr(&self) -> *mut u8 {
                pointer(self.address)
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: this value owns the address.
                _ = unsafe { self.gpu.driver.$release(self.address) };
            }
        }
    )*};
}

owned_addresses! {
    /** Device memory from [`Gpu::allocate`]. */ Buffer, free;
    /** Host memory from [`Gpu::allocate_host`]. */ HostBuffer, free_host;
    /** Device memory from [`Gpu::open_shared`]. */ PeerBuffer, close_shared;
}

impl Buffer {
    /// A token for [`Gpu::open_shared`] in another process.
    pub fn share(&self) -> Result<Token, Error> {
        // SAFETY: this value owns the address.
        unsafe { self.gpu.driver.share(self.address) }
    }
}

/// Host memory from [`Gpu::register_host`].
#[derive(Debug)]
pub struct HostRegistration {
    gpu: Gpu,
    host: usize,
    device: usize,
}

impl HostRegistration {
    /// Where kernels find it.
    pub fn device_ptr(&self) -> *mut u8 {
        pointer(self.device)
    }
}

impl Drop for HostRegistration {
    fn drop(&mut self) {
        // SAFETY: this value owns the registration.
        _ = unsafe { self.gpu.driver.unregister_host(self.host) };
    }
}

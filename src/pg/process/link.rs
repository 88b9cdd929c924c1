//! Messages between the leader of a build and one of its workers.

use std::{ptr, slice};

use bytemuck::Pod;

use crate::pg::ffi::error::{Code, Error};
use crate::pg::ffi::sys;

/// One end. It lasts as long as the shared segment is mapped.
pub struct Link {
    pub(in crate::pg) incoming: *mut sys::shm_mq_handle,
    pub(in crate::pg) outgoing: *mut sys::shm_mq_handle,
    /// Null at the worker's end.
    pub(in crate::pg) context: *mut sys::ParallelContext,
}

impl Link {
    pub fn send<T: Pod>(&self, items: &[T]) {
        let (length, data) = (size_of_val(items), items.as_ptr().cast());
        // SAFETY: the queue is attached, and the message has the length given.
        self.check(unsafe { sys::shm_mq_send(self.outgoing, length, data, false, true) });
    }

    /// Waits for the next message, and makes it all of `items`.
    pub fn receive_into<T: Pod>(&self, items: &mut Vec<T>) {
        let (mut length, mut data) = (0, ptr::null_mut());
        // SAFETY: the queue is attached.
        self.check(unsafe { sys::shm_mq_receive(self.incoming, &mut length, &mut data, false) });
        items.clear();
        if length > 0 {
            // SAFETY: a message stays valid until the next is received.
            let message: &[u8] = unsafe { slice::from_raw_parts(data.cast(), length) };
            brisk_memory::grow(length, || items.try_reserve_exact(length / size_of::<T>()));
            items.extend_from_slice(bytemuck::cast_slice(message));
        }
    }

    pub fn receive<T: Pod>(&self) -> Vec<T> {
        let mut items = Vec::new();
        self.receive_into(&mut items);
        items
    }

    pub fn receive_one<T: Pod>(&self) -> T {
        self.receive()[0]
    }

    fn check(&self, result: sys::shm_mq_result::Type) {
        if result == sys::shm_mq_result::SHM_MQ_SUCCESS {
            return;
        }
        if self.context.is_null() {
            Error::new(Code::ERRCODE_ADMIN_SHUTDOWN, "the leader of the build has stopped").raise();
        }
        // SAFETY: the context is live. The worker's own error says more than ours.
        unsafe {
            sys::WaitForParallelWorkersToAttach(self.context);
            #[cfg(feature = "pg18")]
            sys::ProcessParallelMessages();
            #[cfg(not(feature = "pg18"))]
            sys::HandleParallelMessages();
        }
        Error::new(
            Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            "a parallel worker left the build unfinished",
        )
        .hint("The server log may say why.")
        .raise()
    }
}

//! What the kernel programs and the loader share.
#![cfg_attr(not(test), no_std)]

pub mod address;

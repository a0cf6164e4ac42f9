//! Changes through a file that is already open.

use std::fs::File;
use std::os::fd::AsFd;

use nix::Result;
use nix::errno::Errno;

use crate::gate::{Operation, Permit};
use crate::sys::fs;

/// An open file, for as long as a permit to write it lasts.
pub struct Writer<'a>(&'a File);

impl<'a> Writer<'a> {
    pub fn new(file: &'a File, permit: &'a Permit) -> Result<Self> {
        match permit.operation() {
            Operation::Open { .. } => Ok(Self(file)),
            _ => Err(Errno::EINVAL),
        }
    }

    /// Without an offset, appends.
    pub fn write(&self, data: &[u8], offset: Option<u64>) -> Result<usize> {
        match offset {
            Some(offset) => nix::sys::uio::pwrite(self.0, data, offset as i64),
            None => fs::append(self.0, data),
        }
    }

    pub fn allocate(&self, mode: i32, offset: u64, length: u64) -> Result<()> {
        fs::allocate(self.0, mode, offset, length)
    }

    pub fn copy_from(&self, source: (&File, u64), offset: u64, length: usize) -> Result<usize> {
        fs::copy_range(source, (self.0, offset), length)
    }
}

/// Sets the permit's attribute on `file`, whatever name it has by now.
pub fn set_on_open(permit: &Permit, file: &File) -> Result<()> {
    match permit.operation() {
        Operation::Set(attribute) => super::perform::set(file.as_fd(), attribute),
        _ => Err(Errno::EINVAL),
    }
}

//! Memory that tests lay an interpreter's structures out in, and then damage.

use bytemuck::Zeroable;
use profiler_common::script::{Attachment, Fields, Heap, ScriptEnd, Thread, Walker};
use proptest::{prelude::*, sample::Index};

use super::{Walked, jit::Source};

const BASE: u64 = 0x10_0000;

#[derive(Clone, Default)]
pub struct FakeHeap {
    bytes: Vec<u8>,
    /// The start of each allocation.
    objects: Vec<u64>,
}

impl FakeHeap {
    /// Room for an object, filled with zeros.
    pub fn allocate(&mut self, size: usize) -> u64 {
        let address = BASE + self.bytes.len() as u64;
        self.bytes
            .resize(self.bytes.len() + size.next_multiple_of(8), 0);
        self.objects.push(address);
        address
    }

    pub fn write(&mut self, object: u64, offset: u32, bytes: &[u8]) {
        let start = (object - BASE) as usize + offset as usize;
        self.bytes[start..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn set(&mut self, object: u64, offset: u32, word: u64) {
        self.write(object, offset, &word.to_le_bytes());
    }

    /// An object of 256 bytes with these words in it, written in order.
    pub fn object(&mut self, fields: &[(u32, u64)]) -> u64 {
        let object = self.allocate(256);
        for &(offset, word) in fields {
            self.set(object, offset, word);
        }
        object
    }

    /// Changes words that are in use: to numbers, or to pointers to the wrong objects.
    pub fn damage(&mut self, changes: &[Change]) {
        let words = (0..self.bytes.len()).step_by(8);
        let in_use: Vec<usize> = words
            .filter(|&at| self.bytes[at..at + 8] != [0; 8])
            .collect();
        for change in changes {
            let word = change.number.unwrap_or(*change.object.get(&self.objects));
            self.set(BASE, *change.place.get(&in_use) as u32, word);
        }
    }

    pub fn walk<W: Walker>(&mut self, layout: &W::Layout, thread_pointer: u64) -> Walked {
        let thread = Thread {
            pointer: thread_pointer,
            ..Thread::zeroed()
        };
        super::walk::<W>(&Attachment::new(W::PROGRAM, layout), &thread, 1, self)
    }
}

#[derive(Clone, Debug)]
pub struct Change {
    place: Index,
    number: Option<u64>,
    object: Index,
}

pub fn changes() -> impl Strategy<Value = Vec<Change>> {
    let number = prop_oneof![Just(0), Just(u64::MAX), 0..64u64, any::<u64>()];
    let change = (any::<Index>(), prop::option::of(number), any::<Index>());
    let change = change.prop_map(|(place, number, object)| Change {
        place,
        number,
        object,
    });
    prop::collection::vec(change, 1..4)
}

impl Heap for FakeHeap {
    fn word(&mut self, address: u64) -> Result<u64, ScriptEnd> {
        let mut fields = Fields::zeroed();
        self.read(address, 8, &mut fields)?;
        Ok(fields.0[0])
    }

    fn read(&mut self, address: u64, len: u64, into: &mut Fields) -> Result<(), ScriptEnd> {
        let rest = self.bytes.get(address.wrapping_sub(BASE) as usize..);
        let bytes = rest.and_then(|rest| rest.get(..len as usize));
        let bytes = bytes.ok_or(ScriptEnd::UNREADABLE)?;
        bytemuck::bytes_of_mut(into)[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}

impl Source for FakeHeap {
    fn fill(&self, address: u64, into: &mut [u8]) -> bool {
        let rest = self.bytes.get(address.wrapping_sub(BASE) as usize..);
        let bytes = rest.and_then(|rest| rest.get(..into.len()));
        bytes.map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}

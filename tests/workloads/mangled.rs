//! A generic function that calls a method of an array type.

use std::hint::black_box;

trait Work {
    fn work(&self);
}

impl Work for [u8; 2] {
    #[inline(never)]
    fn work(&self) {
        for step in 0..2_000_000_u32 {
            black_box(step);
        }
    }
}

#[inline(never)]
fn repeat<T: Work>(value: T) {
    for _ in 0..400 {
        black_box(&value).work();
    }
}

fn main() {
    repeat([1, 2]);
    black_box(());
}

//! The values that tell a lookup where to find members that a tree node does not hold.
//!
//! They are put without a secret, so nobody can remove one that a member counts on, and all who
//! put the same one share an entry. A needless pointer costs gets, and changes no answer.

use keyquay_protocol::{Key, Value};

use crate::geometry::{Level, Span};

const DOWN: u8 = 2;
const UP: u8 = 3;
const OVERFLOW: u8 = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Pointer {
    /// Members with these ids, all of one interval, may be a level down: `0x02 | first | last`.
    Down(Span),
    /// Members may be a level up: `0x03`.
    Up,
    /// Members may be in the tree node at this level that covers this id: `0x04 | level | id`.
    Overflow(Level, Key),
}

impl Pointer {
    pub(crate) fn encode(&self) -> Value {
        let bytes = match self {
            Self::Down(ids) => [&[DOWN][..], ids.start().as_bytes(), ids.end().as_bytes()].concat(),
            Self::Up => vec![UP],
            Self::Overflow(level, id) => [&[OVERFLOW, *level][..], id.as_bytes()].concat(),
        };
        Value::new(bytes).expect("a pointer is far shorter than the longest value")
    }

    /// Gives `None` for anything else.
    pub(crate) fn decode(value: &[u8]) -> Option<Self> {
        match value {
            [DOWN, ids @ ..] => {
                let (first, last) = ids.split_first_chunk()?;
                let ids = Key::from_bytes(*first)..=Key::from_bytes(last.try_into().ok()?);
                (!ids.is_empty()).then_some(Self::Down(ids))
            }
            [UP] => Some(Self::Up),
            [OVERFLOW, level, id @ ..] => {
                Some(Self::Overflow(*level, Key::from_bytes(id.try_into().ok()?)))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_is_its_kind_and_then_its_ids() {
        let down = Pointer::Down(Key::from_bytes([b'a'; 20])..=Key::from_bytes([b'z'; 20]));
        let bytes = b"\x02aaaaaaaaaaaaaaaaaaaazzzzzzzzzzzzzzzzzzzz";
        let overflow = Pointer::Overflow(45, Key::from_bytes([b'a'; 20]));
        for (pointer, bytes) in [
            (down, &bytes[..]),
            (Pointer::Up, b"\x03"),
            (overflow, b"\x04\x2daaaaaaaaaaaaaaaaaaaa"),
        ] {
            assert_eq!(&*pointer.encode(), bytes);
            assert_eq!(Pointer::decode(bytes), Some(pointer));
        }
    }

    #[test]
    fn anything_else_is_junk() {
        let backwards = [&[DOWN][..], &[9; 20], &[8; 20]].concat();
        for junk in
            [vec![], vec![DOWN; 40], vec![DOWN; 42], vec![UP; 2], vec![OVERFLOW; 21], backwards]
        {
            assert_eq!(Pointer::decode(&junk), None, "{junk:?}");
        }
    }
}

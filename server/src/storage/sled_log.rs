//! Reads the log of sled 0.34 without sled, which can neither read past damage nor leave it alone.
//!
//! The file is a row of segments, in no order. A segment has a header with its place in the log,
//! and then messages. Each has a checksum, and is a whole page of a tree or an edit to one.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::SEGMENT_BYTES;

const SEGMENT: u64 = SEGMENT_BYTES as u64;
const HEADER_BYTES: usize = 20;

/// No message starts this near the end of a segment.
const MARGIN_BYTES: usize = 32;

/// After a gap, messages are believed only if they run on for longer than any row, since a client
/// can put a value that looks like one.
const CONVINCING_BYTES: usize = 8 << 10;

const BLOCK_BYTES: usize = 4096;

/// Segments lie in no order, so the kernel must be told which to read next.
const SEGMENTS_AHEAD: usize = 8;

// The kinds of message.
const CANCELLED: u8 = 1;
const END_OF_SEGMENT: u8 = 2;
const NODE: u8 = 8;
const LINK: u8 = 10;

#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The segment's number in the log.
    pub(super) segment: u64,
    /// From the start of the file.
    pub(super) offset: u64,
}

/// A key without its page's prefix, and its value.
pub(super) type Pair<'a> = (&'a [u8], Value<'a>);

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub(super) bytes: &'a [u8],
    /// From the start of the file.
    pub(super) offset: u64,
}

pub(super) enum Entry<'a> {
    /// Replaces a page. Only a leaf has pairs.
    Page { number: u64, prefix: &'a [u8], pairs: Vec<Pair<'a>> },
    /// Sets or deletes a key, or changes the shape of the tree.
    Edit { number: u64, key: Option<&'a [u8]>, value: Option<Value<'a>> },
    /// Something that cannot be read.
    Gap,
}

impl Entry<'_> {
    /// What it gives to `key`, in a page without a prefix.
    pub(super) fn value_of(&self, key: &[u8]) -> Option<&[u8]> {
        let value = match self {
            Self::Page { pairs, .. } => pairs.iter().find(|pair| pair.0 == key)?.1,
            Self::Edit { key: edited, value, .. } => value.filter(|_| *edited == Some(key))?,
            Self::Gap => return None,
        };
        Some(value.bytes)
    }
}

pub(super) struct Log {
    file: File,
    /// The start of each, oldest first, and whether its header is intact.
    segments: Vec<(Place, bool)>,
    /// How many bytes of the log some header says were on the disk.
    synced_bytes: u64,
    /// The first error of the disk's, for which zeros were read.
    read_error: OnceCell<io::Error>,
}

impl Log {
    pub(super) fn new(file: File) -> io::Result<Self> {
        let offsets = (0..file.metadata()?.len()).step_by(SEGMENT_BYTES);
        let mut log =
            Self { file, segments: Vec::new(), synced_bytes: 0, read_error: OnceCell::new() };
        for offset in offsets {
            if let Some((start, synced)) = header(&log.bytes_at(offset, HEADER_BYTES)) {
                log.segments.push((Place { segment: start / SEGMENT, offset }, true));
                log.synced_bytes = log.synced_bytes.max(synced);
            } else if let Some((_, segment)) = resume(&log.bytes_at(offset, SEGMENT_BYTES), 0, None)
            {
                log.segments.push((Place { segment, offset }, false));
            }
        }
        log.segments.sort_by_key(|(start, _)| start.segment);
        Ok(log)
    }

    pub(super) fn read_error(&self) -> Option<&io::Error> {
        self.read_error.get()
    }

    pub(super) fn was_synced(&self, place: Place) -> bool {
        place.segment * SEGMENT + place.offset % SEGMENT < self.synced_bytes
    }

    /// Whether the segment is there at which sled starts to look for the end of the log. Without
    /// it, sled takes every later one for torn. A snapshot of `snapshot_bytes` can stand in for it.
    pub(super) fn has_last_synced_segment(&self, snapshot_bytes: u64) -> bool {
        self.synced_bytes <= snapshot_bytes
            || self.segments.iter().any(|(start, _)| start.segment == self.synced_bytes / SEGMENT)
    }

    /// Shows `visit` the whole log, in the order in which it was written.
    pub(super) fn read(&self, mut visit: impl FnMut(Place, Entry)) {
        let mut later = self.segments.iter().skip(SEGMENTS_AHEAD);
        for (start, has_header) in &self.segments {
            later.next().inspect(|(later, _)| self.read_ahead(later.offset));
            if !has_header {
                visit(*start, Entry::Gap);
            }
            let bytes = self.bytes_at(start.offset, SEGMENT_BYTES);
            let mut at = HEADER_BYTES;
            while at <= SEGMENT_BYTES - MARGIN_BYTES {
                let place = Place { offset: start.offset + at as u64, ..*start };
                match Message::parse(&bytes, at, Some(start.segment)) {
                    Some(message) => {
                        at = message.end;
                        message.entry(start.offset).into_iter().for_each(|it| visit(place, it));
                    }
                    None => {
                        visit(place, Entry::Gap);
                        let Some((next, _)) = resume(&bytes, at, Some(start.segment)) else {
                            break;
                        };
                        at = next;
                    }
                }
            }
        }
    }

    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    fn read_ahead(&self, offset: u64) {
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(
            &self.file,
            offset,
            SEGMENT.try_into().ok(),
            rustix::fs::Advice::WillNeed,
        )
        .ok();
    }

    /// With zeros for blocks that the disk cannot read, and beyond the end of the file.
    pub(super) fn bytes_at(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        if self.file.read_exact_at(&mut bytes, offset).is_err() {
            for (block, offset) in
                bytes.chunks_mut(BLOCK_BYTES).zip((offset..).step_by(BLOCK_BYTES))
            {
                _ = self.file.read_at(block, offset).map_err(|error| self.read_error.set(error));
            }
        }
        bytes
    }
}

/// Where in the log the segment starts, and how much of the log had been synced by then.
fn header(bytes: &[u8]) -> Option<(u64, u64)> {
    let (checksum, fields) = bytes.split_first_chunk()?;
    let field = |bytes: &[u8; 8]| (i64::from_le_bytes(*bytes) ^ i64::MAX).max(0) as u64;
    let is_intact = u32::from_le_bytes(*checksum) == !crc32fast::hash(fields);
    Some((field(fields.first_chunk()?), field(fields.last_chunk()?))).filter(|_| is_intact)
}

/// Where the messages of a segment go on after a gap at `from`, and the segment's number.
fn resume(bytes: &[u8], from: usize, segment: Option<u64>) -> Option<(usize, u64)> {
    static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];
    let is_blank = |bytes: &[u8]| bytes.chunks(BLOCK_BYTES).all(|part| ZEROS.starts_with(part));
    if is_blank(&bytes[from..]) {
        return None;
    }
    (from..bytes.len()).find_map(|start| {
        let Message { segment, mut end, .. } = Message::parse(bytes, start, segment)?;
        while end - start < CONVINCING_BYTES && !is_blank(&bytes[end..]) {
            end = Message::parse(bytes, end, Some(segment))?.end;
        }
        Some((start, segment))
    })
}

struct Message<'a> {
    kind: u8,
    segment: u64,
    page: u64,
    body: &'a [u8],
    /// Where in the segment the next one starts.
    end: usize,
}

impl<'a> Message<'a> {
    /// A reused segment still holds messages of its earlier life, which have another number.
    fn parse(bytes: &'a [u8], at: usize, expected_segment: Option<u64>) -> Option<Self> {
        let kind = *bytes.get(at + 4).filter(|kind| (CANCELLED..=LINK).contains(kind))?;
        let mut fields = Fields(&bytes[at + 5..]);
        let (length, segment, page) = (fields.number()?, fields.number()?, fields.number()?);
        if expected_segment.is_some_and(|expected| expected != segment) {
            return None;
        }
        let body_start = bytes.len() - fields.0.len();
        let body = fields.take(length)?;

        let mut checksum = crc32fast::Hasher::new();
        checksum.update(body);
        checksum.update(&bytes[at + 4..body_start]);
        let end = if kind == END_OF_SEGMENT { bytes.len() } else { body_start + body.len() };
        let is_intact = bytes[at..at + 4] == (!checksum.finalize()).to_le_bytes();
        is_intact.then_some(Self { kind, segment, page, body, end })
    }

    fn entry(&self, segment_offset: u64) -> Option<Entry<'a>> {
        let (number, mut fields) = (self.page, Fields(self.body));
        let value = |fields: &mut Fields<'a>| {
            let bytes = fields.string()?;
            let start = self.end - fields.0.len() - bytes.len();
            Some(Value { bytes, offset: segment_offset + start as u64 })
        };
        Some(match self.kind {
            CANCELLED | END_OF_SEGMENT => return None,
            LINK => match fields.byte()? {
                0 => Entry::Edit { number, key: fields.string(), value: value(&mut fields) },
                1 => Entry::Edit { number, key: fields.string(), value: None },
                _ => Entry::Edit { number, key: None, value: None },
            },
            NODE => {
                let (_next, _merging_child) = (fields.number()?, fields.number()?);
                let (_is_merging, prefix_bytes) = (fields.byte()?, fields.byte()?);
                let (lowest_key, _highest_key) = (fields.string()?, fields.string()?);
                let is_leaf = fields.byte()? == 0;
                let count = if is_leaf { fields.number()? } else { 0 };
                let keys: Vec<_> = (0..count).map(|_| fields.string()).collect::<Option<_>>()?;
                let pairs = keys.into_iter().map(|key| Some((key, value(&mut fields)?)));
                let prefix = lowest_key.get(..prefix_bytes.into())?;
                Entry::Page { number, prefix, pairs: pairs.collect::<Option<_>>()? }
            }
            // A page that is free, or sled's own.
            _ => Entry::Page { number, prefix: &[], pairs: Vec::new() },
        })
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..length.try_into().ok()?)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.take(length)
    }

    /// Like SQLite 4's variable-length integers, but with the longer ones little-endian.
    fn number(&mut self) -> Option<u64> {
        let first = u64::from(self.byte()?);
        let join = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        Some(match first {
            0..=240 => first,
            241..=248 => 240 + self.take(1)?.iter().fold(first - 241, join),
            249 => 2288 + self.take(2)?.iter().fold(0, join),
            _ => self.take(first - 247)?.iter().rfold(0, join),
        })
    }
}

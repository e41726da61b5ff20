//! How the values of flags are written. Surrounding space never matters.

use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::TypedValueParser;
use keyquay_protocol::parse_duration;

use crate::gateway::Library;
use crate::scheduler::Budget;
use crate::server::HostPort;

/// Takes off the space round a value, such as the carriage return of a file of variables.
#[derive(Clone)]
pub(super) struct Trimmed<P>(pub(super) P);

impl<P: TypedValueParser> TypedValueParser for Trimmed<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        self.0.parse_ref(command, arg, value.to_str().map_or(value, |text| text.trim().as_ref()))
    }

    fn possible_values(
        &self,
    ) -> Option<Box<dyn Iterator<Item = clap::builder::PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// One use of a repeatable flag. A variable cannot be repeated, so it may hold several values.
#[derive(Clone)]
pub(super) struct List<T>(Vec<T>);

impl<T: Clone> List<T> {
    pub(super) fn parse<E>(text: &str, item: impl Fn(&str) -> Result<T, E>) -> Result<Self, E> {
        let items = text.split(',').flat_map(str::split_whitespace);
        items.map(item).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn concat(lists: &[Self]) -> Vec<T> {
        lists.iter().flat_map(|list| list.0.clone()).collect()
    }
}

/// A setting that `off` or zero turns off.
#[derive(Clone, Copy)]
pub(super) struct OrOff<T>(pub(super) Option<T>);

pub(super) fn rate(text: &str) -> Result<OrOff<NonZeroU32>, &'static str> {
    let rate = if is_off(text) { Ok(0) } else { text.parse() };
    rate.map(|rate| OrOff(NonZeroU32::new(rate))).map_err(|_| "must be a whole number, or off")
}

pub(super) fn interval(text: &str) -> Result<OrOff<Duration>, String> {
    let interval = if is_off(text) { Duration::ZERO } else { time(text)? };
    Ok(OrOff(Some(interval).filter(|interval| !interval.is_zero())))
}

fn is_off(text: &str) -> bool {
    text.eq_ignore_ascii_case("off")
}

pub(super) fn time(text: &str) -> Result<Duration, String> {
    // Bounded, so that adding it to a moment cannot overflow.
    let longest = Duration::from_secs(u32::MAX.into());
    parse_duration(text).map(|time| time.min(longest)).map_err(|error| error.to_string())
}

pub(super) fn size(text: &str) -> Result<u64, &'static str> {
    let ByteSize(bytes) = text.parse().map_err(|_| "must be a size, such as 512KiB or 8GiB")?;
    // Bounded, so that sums of sizes cannot overflow.
    if bytes <= 1 << 50 { Ok(bytes) } else { Err("must be at most 1PiB") }
}

/// A size that the largest value fits in.
pub(super) const LEAST_ROOM_BYTES: u64 = 8 << 10;

pub(super) fn room(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?).filter(|bytes| *bytes >= LEAST_ROOM_BYTES).ok_or("must be at least 8KiB")
}

pub(super) fn budget(text: &str) -> Result<Budget, &'static str> {
    let bytes = Some(size(text)?).filter(|bytes| *bytes >= Budget::MIN_BYTES);
    bytes.map(Budget::new).ok_or("must be at least 16MiB")
}

pub(super) fn library(text: &str) -> Result<Library, &'static str> {
    let library = clap::ValueEnum::from_str(&text.replace('_', "-"), true);
    library.map_err(|_| "must be among peerjs, y-webrtc and pkarr")
}

pub(super) fn zone(text: &str) -> Result<String, &'static str> {
    // Zones that differed only in how they are spelled would be taken to fail apart.
    let zone = text.to_ascii_lowercase().replace(['_', ' '], "-");
    let is_name = zone.len() <= 63
        && zone.bytes().all(|it| it.is_ascii_alphanumeric() || b"-.".contains(&it));
    is_name.then_some(zone).ok_or("a zone is named by up to 63 letters, digits, hyphens and dots")
}

pub(super) fn advertised(text: &str) -> Result<HostPort, &'static str> {
    let address: HostPort = text.parse()?;
    if address.is_wildcard() {
        Err("must be a host that other nodes can dial")
    } else {
        Ok(address)
    }
}

pub(super) fn seed(text: &str) -> Result<HostPort, &'static str> {
    let address = advertised(text)?;
    if address.port() == 0 { Err("port 0 cannot be dialled") } else { Ok(address) }
}

pub(in crate::cli) fn public_url(text: &str) -> Result<String, &'static str> {
    let is_plain = |url: &reqwest::Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
    };
    let url = text.parse().ok().filter(is_plain);
    let url = url.ok_or("must be a URL such as https://dht.example.org, with no user or query")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

//! The shapes that the tree can have, and the rule that picks one.

use core::fmt;
use core::str::FromStr;

/// The shape of the tree. It changes how a message travels, and never who gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Mode {
    /// The head sends to every process, and nobody relays.
    Direct,
    /// The head sends to every daemon, and each daemon to its members.
    Linear,
    /// Each daemon sends to the next.
    Chain,
    /// Daemon `v` sends to `v + 2^k`, for each `2^k` above `v`.
    Binomial,
    /// Each daemon sends to at most this many others. A radix of 0 or 1 makes a chain.
    Radix(u32),
}

impl Mode {
    /// The fan-out of a radix tree, unless the user sets another.
    pub const DEFAULT_RADIX: u32 = 64;
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct => formatter.write_str("direct"),
            Self::Linear => formatter.write_str("linear"),
            Self::Chain => formatter.write_str("chain"),
            Self::Binomial => formatter.write_str("binomial"),
            Self::Radix(radix) => write!(formatter, "radix-{radix}"),
        }
    }
}

/// A word that names no [`Mode`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a mode is direct, linear, chain, binomial, or radix-N with an N of at least 2")]
#[non_exhaustive]
pub struct ParseModeError;

impl FromStr for Mode {
    type Err = ParseModeError;

    fn from_str(word: &str) -> Result<Self, ParseModeError> {
        let radix = || word.strip_prefix("radix-")?.parse().ok().filter(|&radix| radix >= 2);
        match word {
            "direct" => Ok(Self::Direct),
            "linear" => Ok(Self::Linear),
            "chain" => Ok(Self::Chain),
            "binomial" => Ok(Self::Binomial),
            _ => radix().map(Self::Radix).ok_or(ParseModeError),
        }
    }
}

/// Picks a [`Mode`] from the number of daemons. By default 1 daemon is direct, 2 to 15 are linear,
/// and more are binomial. A `Mode` converts into the rule that forces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use]
pub struct ModeRule {
    forced: Option<Mode>,
    linear_crossover: u32,
    binomial_crossover: u32,
}

impl Default for ModeRule {
    fn default() -> Self {
        Self { forced: None, linear_crossover: 2, binomial_crossover: 16 }
    }
}

impl From<Mode> for ModeRule {
    fn from(mode: Mode) -> Self {
        Self { forced: Some(mode), ..Self::default() }
    }
}

impl ModeRule {
    /// Sets the number of daemons below which the mode is direct.
    pub fn linear_crossover(self, daemon_count: u32) -> Self {
        Self { linear_crossover: daemon_count, ..self }
    }

    /// Sets the number of daemons below which the mode is linear, unless it is direct.
    pub fn binomial_crossover(self, daemon_count: u32) -> Self {
        Self { binomial_crossover: daemon_count, ..self }
    }

    /// Returns the mode for `daemon_count` daemons. One daemon, or an abort, is direct under any
    /// rule.
    pub fn select(self, daemon_count: u32, is_aborting: bool) -> Mode {
        match self.forced {
            _ if daemon_count < 2 || is_aborting => Mode::Direct,
            Some(mode) => mode,
            None if daemon_count < self.linear_crossover => Mode::Direct,
            None if daemon_count < self.binomial_crossover => Mode::Linear,
            None => Mode::Binomial,
        }
    }
}

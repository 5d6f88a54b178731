//! Exact amounts of money.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::error::SetupError;

const DECIMALS: u32 = 12;
const PICOS_IN_A_DOLLAR: u128 = 10u128.pow(DECIMALS);
const MAX_DOLLARS: u128 = 1_000_000_000_000;

/// An amount of US dollars, exact to twelve decimal places. Sums saturate and never wrap.
///
/// It prints with a dollar sign, serialises as a decimal string without one, and parses from either.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Usd(pub(crate) u128);

impl Usd {
    /// Nothing.
    pub const ZERO: Self = Self(0);

    /// Whole dollars.
    pub const fn dollars(dollars: u64) -> Self {
        Self(dollars as u128 * PICOS_IN_A_DOLLAR)
    }

    /// Whole cents.
    pub const fn cents(cents: u64) -> Self {
        Self(cents as u128 * (PICOS_IN_A_DOLLAR / 100))
    }

    /// Millionths of a dollar.
    pub const fn micros(micros: u64) -> Self {
        Self(micros as u128 * (PICOS_IN_A_DOLLAR / 1_000_000))
    }

    /// The nearest float, for charts. Never add these up.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / PICOS_IN_A_DOLLAR as f64
    }

    pub(crate) fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    /// Reads what was stored, which absurd usage may have taken past what a user may type.
    pub(crate) fn stored<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::stored_if_any(deserializer).map(Option::unwrap_or_default)
    }

    pub(crate) fn stored_if_any<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Self>, D::Error> {
        Option::<String>::deserialize(deserializer)?
            .map(|text| Self::from_decimal(&text).map_err(serde::de::Error::custom))
            .transpose()
    }

    /// Reads what [`Self::decimal`] wrote.
    pub(crate) fn from_decimal(text: &str) -> Result<Self, std::num::ParseIntError> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        format!("{whole}{fraction:0<12}").parse().map(Self)
    }

    /// The exact decimal, with no sign and at least `places` places.
    pub(crate) fn decimal(self, places: usize) -> String {
        let fraction = format!("{:012}", self.0 % PICOS_IN_A_DOLLAR);
        let fraction = &fraction[..fraction.trim_end_matches('0').len().max(places)];
        let point = if fraction.is_empty() { "" } else { "." };
        format!("{}{point}{fraction}", self.0 / PICOS_IN_A_DOLLAR)
    }
}

impl FromStr for Usd {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let shown = crate::base::content::cut(text, 60);
        let refuse = |fault: &str, help: &str| {
            SetupError::new(format!("the amount `{shown}` {fault}"), help)
        };
        let number = text.trim().trim_start_matches('$').trim_start();
        if number.starts_with('-') {
            return Err(refuse("is negative", "give zero or more"));
        }
        if number.contains(',') {
            let help = "write a point for decimals and nothing between thousands, as in 1250.50";
            return Err(refuse(
                "has a comma, which could mean decimals or thousands",
                help,
            ));
        }
        let not_a_number = || refuse("is not a number of dollars", "write it like 0.50 or $0.50");
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let exponent: i32 = exponent.parse().map_err(|_| not_a_number())?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = format!("{whole}{fraction}");
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(not_a_number());
        }
        let significant = digits.trim_end_matches('0');
        if significant.is_empty() {
            return Ok(Self::ZERO);
        }
        let zeros = i64::from(exponent) + i64::from(DECIMALS) + whole.len() as i64
            - significant.len() as i64;
        if zeros < 0 {
            return Err(refuse("has more than 12 decimal places", "round it"));
        }
        let scale = u32::try_from(zeros)
            .ok()
            .and_then(|zeros| 10u128.checked_pow(zeros));
        let picos = significant
            .parse::<u128>()
            .ok()
            .zip(scale)
            .and_then(|(digits, scale)| digits.checked_mul(scale));
        let picos = picos.filter(|&picos| picos <= MAX_DOLLARS * PICOS_IN_A_DOLLAR);
        picos.map(Self).ok_or_else(|| {
            refuse(
                "is over a trillion dollars",
                "leave the cap out to have none",
            )
        })
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("${}", self.decimal(2)))
    }
}

impl fmt::Debug for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// It stops at zero.
impl Sub for Usd {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl SubAssign for Usd {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.decimal(0))
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

//! Decimal text to exact integers.

/// A number times a power of ten.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Scaled {
    /// Cut off toward zero.
    pub value: i128,
    /// Whether nothing was cut off.
    pub exact: bool,
}

/// Reads `-12.5e3` and the like, times 10^`scale`, without passing through a float.
pub(super) fn scaled(text: &str, scale: i32) -> Result<Scaled, &'static str> {
    const NOT_A_NUMBER: &str = "is not a number";
    const OUT_OF_RANGE: &str = "is out of range";
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent: i32 = exponent.parse().map_err(|_| NOT_A_NUMBER)?;
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return Err(NOT_A_NUMBER);
    }
    let kept = (whole.len() as i64 + i64::from(exponent) + i64::from(scale)).max(0) as usize;
    let push =
        |value: i128, digit: u8| value.checked_mul(10)?.checked_add(i128::from(digit - b'0'));
    let mut value = digits().take(kept).try_fold(0, push).ok_or(OUT_OF_RANGE)?;
    if value != 0 {
        let zeros = u32::try_from(kept.saturating_sub(whole.len() + fraction.len())).ok();
        value = zeros
            .and_then(|zeros| value.checked_mul(10_i128.checked_pow(zeros)?))
            .ok_or(OUT_OF_RANGE)?;
    }
    let exact = digits().skip(kept).all(|digit| digit == b'0');
    Ok(Scaled {
        value: if mantissa.starts_with('-') {
            -value
        } else {
            value
        },
        exact,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_spelling_exactly() {
        let cases = [
            ("42.0", 0, 42, true),
            ("4.2e1", 0, 42, true),
            ("+1E3", 0, 1000, true),
            ("-1.9", 0, -1, false),
            ("9007199254740993.0", 0, 9_007_199_254_740_993, true),
            (".5", 2, 50, true),
            ("1e-9", 2, 0, false),
            ("0e999999999", 0, 0, true),
        ];
        for (text, scale, value, exact) in cases {
            assert_eq!(scaled(text, scale), Ok(Scaled { value, exact }), "{text}");
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "-", "n/a", "1,5", "1.2.3", "1e", "0x10"] {
            assert_eq!(scaled(text, 0), Err("is not a number"), "{text}");
        }
        assert_eq!(scaled("1e999999999", 0), Err("is out of range"));
    }
}

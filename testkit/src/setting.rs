//! Sizes and seeds that a long run sets from outside.

/// The number in the environment variable `name`, or else `default`.
pub fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    };
    std::env::var(name).map_or(default, parse)
}

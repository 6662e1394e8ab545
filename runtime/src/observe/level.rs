//! `ROCSHMEM_DEBUG_LEVEL`.

/// How much of the settings is printed at start-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// Those that are set.
    Modified,
    /// All.
    All,
    /// All, with their help.
    Full,
}

/// What the library says, beyond why a job ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DebugLevel {
    /// Why a call of C or Fortran failed that the program can go on from.
    pub errors: bool,
    /// That a level asks for traces which this build lacks.
    pub warnings: bool,
    /// The settings.
    pub settings: Option<Listing>,
    /// The version and the features.
    pub version: bool,
    /// Each PE's process and memory.
    pub info: bool,
    /// Each call, as it begins.
    pub api: bool,
    /// Each call and long wait, as it ends.
    pub trace: bool,
    /// The profile, at finalize.
    pub stats: bool,
}

/// Each includes those before it.
const LEVELS: [&str; 8] = ["none", "error", "warn", "env", "version", "info", "api", "trace"];

impl Default for DebugLevel {
    fn default() -> Self {
        Self::up_to(1)
    }
}

impl DebugLevel {
    fn up_to(level: usize) -> Self {
        Self {
            errors: level >= 1,
            warnings: level >= 2,
            settings: (level >= 3).then_some(Listing::Modified),
            version: level >= 4,
            info: level >= 5,
            api: level >= 6,
            trace: level >= 7,
            stats: false,
        }
    }

    /// Reads a level, which may be left out, and modifiers after colons. `text` is in lower case.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(':').map(str::trim).filter(|word| !word.is_empty()).peekable();
        let level = LEVELS.iter().position(|level| words.next_if_eq(level).is_some());
        let mut level = level.map_or_else(Self::default, Self::up_to);
        for modifier in words {
            match modifier {
                "noerror" => level.errors = false,
                "nowarn" => level.warnings = false,
                "noenv" => level.settings = None,
                "noversion" => level.version = false,
                "noinfo" => level.info = false,
                "noapi" => level.api = false,
                "notrace" => level.trace = false,
                "env" | "modified" => level.settings = Some(Listing::Modified),
                "all" => level.settings = Some(Listing::All),
                "full" => level.settings = Some(Listing::Full),
                "stats" => level.stats = true,
                // Nothing is printed in colour.
                "color" | "nocolor" => {}
                _ => return None,
            }
        }
        Some(level)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    fn read(value: &str) -> crate::Result<DebugLevel> {
        let variables = |name: &str| (name == "ROCSHMEM_DEBUG_LEVEL").then(|| value.to_owned());
        Ok(Settings::from_variables(variables)?.debug_level.unwrap_or_default())
    }

    #[test]
    fn a_level_includes_the_lower_ones_less_its_modifiers() {
        let level = read(" API : noversion:NoColor\r\n").unwrap();
        assert!(level.errors && level.warnings && level.info && level.api);
        assert!(!level.version && !level.trace && !level.stats);
        assert_eq!(level.settings, Some(Listing::Modified));
        assert_eq!(read("env:full").unwrap().settings, Some(Listing::Full));
        assert_eq!(read("warn:env:all").unwrap().settings, Some(Listing::All));
        assert!(!read("NONE").unwrap().errors && read("").unwrap().errors);
    }

    #[test]
    fn modifiers_may_stand_alone_and_other_words_are_refused() {
        let wanted = DebugLevel { stats: true, ..DebugLevel::default() };
        assert_eq!([read("stats").unwrap(), read(":stats").unwrap()], [wanted; 2]);
        for text in ["verbose", "3", "api:loud", "api:trace"] {
            let message = read(text).unwrap_err().to_string();
            assert!(message.contains(text) && message.contains("api or trace"), "{message}");
        }
    }
}

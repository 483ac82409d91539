//! `errand key`: making keys.

use std::{
    fs::OpenOptions,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use clap::{Subcommand, ValueEnum};
use errand::keys::{KeyType, SigningKey, sha256_hex};

use crate::{
    Exit,
    file::read_text,
    terminal::{Output, note},
};

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Make a private key for signing cards and webhooks
    Generate {
        /// A new file for it, which only you can read [default: print it]
        file: Option<PathBuf>,
        /// The kind of key
        #[arg(long, visible_alias = "alg", default_value = "es256", ignore_case = true)]
        algorithm: Algorithm,
    },
    /// Print the public halves of private keys, as a JSON Web Key Set
    Public {
        /// The private keys
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Make an API key. The key goes to stdout, and the lines for errand.toml to stderr
    Api {
        /// The name of its caller
        #[arg(default_value = "NAME")]
        name: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Algorithm {
    Es256,
    Eddsa,
    Rs256,
}

pub fn read_signing_key(path: &Path) -> anyhow::Result<SigningKey> {
    SigningKey::from_pem(&read_text(path)?).with_context(|| format!("cannot sign with {}", path.display()))
}

impl KeyCommand {
    pub fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Generate { file, algorithm } => {
                let pem =
                    SigningKey::generate_pem([KeyType::Es256, KeyType::EdDsa, KeyType::Rs256][algorithm as usize])?;
                let Some(path) = file else { return Ok(Output::new().write(&pem).map(|()| Exit::Done)?) };
                let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
                file.and_then(|mut file| file.write_all(pem.as_bytes()))
                    .with_context(|| format!("cannot create {}", path.display()))?;
                note(&format!("Wrote {}. The key's id is {}.", path.display(), SigningKey::from_pem(&pem)?.id()));
            }
            Self::Public { files } => {
                let keys = files.iter().map(|path| read_signing_key(path)).collect::<Result<Vec<_>, _>>()?;
                Output::new().line(&SigningKey::key_set(&keys))?;
            }
            Self::Api { name } => {
                let key =
                    format!("errand_{}", base64_simd::URL_SAFE_NO_PAD.encode_to_string(rand::random::<[u8; 32]>()));
                Output::new().line(&key)?;
                let table = format!(
                    "[auth.api_keys.{}]\nkey_sha256 = \"{}\"",
                    serde_json::json!(name),
                    sha256_hex(key.as_bytes())
                );
                note(&format!("# The key is shown this once. The server needs only these lines:\n{table}"));
            }
        }
        Ok(Exit::Done)
    }
}

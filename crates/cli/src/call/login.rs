//! `errand auth`: logging in to an agent, and out.

use anyhow::{Context, bail};
use axum::{
    Router,
    http::{StatusCode, Uri},
};
use clap::{Args, Subcommand, ValueEnum};
use errand::{Login, OAuth};
use tokio::{net::TcpListener, sync::mpsc};
use url::Url;

use super::{
    Target,
    connection::has_home,
    logins::{self, Kept},
};
use crate::{Exit, Usage, terminal::note};

#[derive(Subcommand)]
pub enum AuthCommand {
    /// Get a token from the agent's provider, or keep a given key or token, for later commands to use
    #[command(
        after_help = "Examples:\n  errand auth login -a agents.example.com --client-id errand\n  A2ACLI_API_KEY=… errand auth login -a agents.example.com"
    )]
    Login(Box<LogIn>),
    /// Forget what is kept for an agent's origin
    Logout {
        /// The agent: a host or a URL
        #[arg(short, long = "agent-card", visible_alias = "agent", env = "A2ACLI_AGENT_CARD", value_name = "AGENT")]
        agent: String,
    },
}

#[derive(Args)]
pub struct LogIn {
    /// The id under which this program is registered with the provider
    #[arg(long, env = "A2ACLI_CLIENT_ID", value_name = "ID")]
    client_id: Option<String>,
    /// Its secret, which goes only to a provider that --allow-origin names
    #[arg(long, env = "A2ACLI_CLIENT_SECRET", hide_env_values = true, value_name = "SECRET")]
    client_secret: Option<String>,
    /// How to log in [default: client-credentials with a secret, or else device-code if the provider has it]
    #[arg(long, value_name = "FLOW")]
    flow: Option<Flow>,
    /// A scope to ask for besides the card's; repeatable
    #[arg(long, value_name = "SCOPE")]
    scope: Vec<String>,
    /// A parameter that the provider wants, such as audience=agents; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    param: Vec<String>,
    /// The port of http://127.0.0.1:PORT/callback, to which the browser comes back [default: any]
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
    redirect_port: u16,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum Flow {
    ClientCredentials,
    DeviceCode,
    AuthorizationCode,
}

impl AuthCommand {
    pub async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Login(mut login) => {
                // Logging in says whose a secret is, unless the environment has said so already.
                if has_home() {
                    login.target.connection = login.target.connection.meant_for(&login.target.agent);
                }
                // The credential that is given here is for the agent, and so does not go to the catalog.
                let mut flags = login.target.connection.clone();
                (flags.bearer, flags.api_key) = (None, None);
                login.target.agent = flags.in_time(flags.locate(&login.target.agent)).await?.0;
                let (origin, kept) =
                    (logins::origin(&login.target.agent)?, login.target.connection.in_time(login.obtain()).await?);
                logins::set(&origin, Some(kept))?;
                note(&format!("Logged in to {origin}. The credential is in {}.", logins::path()?.display()));
            }
            Self::Logout { agent } => {
                if super::is_name(&agent) {
                    bail!(Usage(
                        "a login is for an origin, so give the agent's host or URL; `errand config show` lists them"
                    ));
                }
                let origin = logins::origin(&agent)?;
                note(&format!(
                    "{} {origin}.",
                    if logins::set(&origin, None)? { "Logged out of" } else { "There was no login for" }
                ));
            }
        }
        Ok(Exit::Done)
    }
}

impl LogIn {
    async fn obtain(&self) -> anyhow::Result<Kept> {
        let Target { agent, connection } = &self.target;
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let client_id = match (&self.client_id, given(&connection.bearer), given(&connection.api_key)) {
            (Some(id), ..) => id,
            (_, Some(token), _) => return Ok(Kept::Bearer(token.into())),
            (.., Some(key)) => return Ok(Kept::ApiKey(key.into())),
            _ => bail!(Usage(
                "give --client-id to log in with the agent's provider, or --api-key or --bearer to keep one"
            )),
        };
        let builder =
            connection.signers.trust()?.into_iter().fold(connection.anonymous()?, errand::ClientBuilder::verify);
        // A login is for an origin, whose other agents still need their scopes.
        let earlier = logins::scopes(&logins::origin(agent)?, client_id)?;
        let mut oauth = self.client_secret.iter().fold(
            builder.oauth(agent, client_id).await?.with_scopes(self.scope.iter().chain(&earlier)),
            OAuth::with_secret,
        );
        for pair in &self.param {
            let (name, value) = pair.split_once('=').ok_or(Usage("--param takes NAME=VALUE"))?;
            oauth = oauth.with_parameter(name, value);
        }
        let for_user = if oauth.has_device_code() { Flow::DeviceCode } else { Flow::AuthorizationCode };
        let login =
            match self.flow.unwrap_or(if self.client_secret.is_some() { Flow::ClientCredentials } else { for_user }) {
                Flow::ClientCredentials => oauth.client_credentials().await?,
                Flow::DeviceCode => {
                    oauth.device_code(|page, code| note(&format!("Open {page}\nand confirm the code {code}"))).await?
                }
                Flow::AuthorizationCode => self.through_browser(oauth).await?,
            };
        Ok(Kept::Oauth(login.save()))
    }

    async fn through_browser(&self, oauth: OAuth) -> anyhow::Result<Login> {
        let listener =
            TcpListener::bind(("127.0.0.1", self.redirect_port)).await.context("cannot listen for the browser")?;
        let redirect = Url::parse(&format!("http://{}/callback", listener.local_addr()?))?;
        let (authorization, (sender, mut visits)) = (oauth.authorization_code(redirect.clone())?, mpsc::channel(8));
        let back = async move |uri: Uri| {
            _ = sender.try_send(uri);
            (StatusCode::OK, "You can close this page, and go back to the terminal.")
        };
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let served = tokio::spawn(
            axum::serve(listener, Router::new().fallback(back))
                .with_graceful_shutdown(async { _ = stopped.await })
                .into_future(),
        );
        note(&format!("Open {}", authorization.url));
        loop {
            let url = redirect.join(&visits.recv().await.context("the listener has stopped")?.to_string())?;
            if authorization.is_answered_by(&url) {
                drop(stop);
                _ = tokio::time::timeout(std::time::Duration::from_secs(1), served).await;
                return Ok(authorization.finish(&url).await?);
            }
        }
    }
}

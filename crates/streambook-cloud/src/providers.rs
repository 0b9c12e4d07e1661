//! Setting up the client of each cloud.

use std::{sync::Arc, time::Duration};

use object_store::{
    ClientOptions, ObjectStore, ObjectStoreScheme, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Aws},
    azure::{AzureConfigKey as Azure, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Google},
    path::Path,
};
use streambook::{Error, Result, bucket::BucketUrl};

use crate::settings::{CREDENTIALS_SETTING, Settings};

/// The sets of settings with which each client has credentials, and so does not fall back on the
/// metadata service.
const AWS_CREDENTIALS: &[&[Aws]] = &[
    &[Aws::AccessKeyId, Aws::SecretAccessKey],
    &[Aws::WebIdentityTokenFile, Aws::RoleArn],
    &[Aws::ContainerCredentialsRelativeUri],
    &[Aws::ContainerCredentialsFullUri, Aws::ContainerAuthorizationTokenFile],
];
const GOOGLE_CREDENTIALS: &[&[Google]] =
    &[&[Google::ServiceAccount], &[Google::ServiceAccountKey], &[Google::ApplicationCredentials]];
const AZURE_CREDENTIALS: &[&[Azure]] = &[
    &[Azure::AccessKey],
    &[Azure::SasKey],
    &[Azure::Token],
    &[Azure::ClientId, Azure::AuthorityId, Azure::ClientSecret],
    &[Azure::ClientId, Azure::AuthorityId, Azure::FederatedTokenFile],
];

/// How long a bucket has to answer, retries included.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the client for a URL, and the prefix that the URL names within its bucket.
pub(crate) fn open(
    url: &BucketUrl,
    settings: &Settings,
    client: ClientOptions,
) -> Result<(Arc<dyn ObjectStore>, Path)> {
    let unknown = || Error::invalid(format!("{url} is no URL of a file, S3, GCS or Azure"));
    let parsed = url.as_str().parse().map_err(|_| unknown())?;
    let (scheme, prefix) = ObjectStoreScheme::parse(&parsed).map_err(|_| unknown())?;
    // This fails only if the process has a provider already.
    #[expect(deprecated, reason = "the alternative needs aws-lc, which deny.toml bans")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    // The builders have the same methods, but share no trait.
    macro_rules! build {
        ($builder:ident, $prefix:literal, $credentials:expr, $usual:literal) => {{
            // Each call has its own deadline, and the default retries would take three minutes.
            let retry = RetryConfig {
                max_retries: 4,
                retry_timeout: Duration::from_secs(4),
                ..RetryConfig::default()
            };
            let mut builder = $builder::new()
                .with_url(url.as_str())
                .with_client_options(client)
                .with_retry(retry);
            for (key, value) in settings.of($prefix) {
                builder = builder.with_config(key, value);
            }
            let is_set = |key| builder.get_config_value(key).is_some();
            if !$credentials.iter().any(|keys| keys.iter().all(is_set))
                && !settings.allows_instance_credentials()
            {
                return Err(no_credentials(url, $usual));
            }
            builder.build().map(|store| Arc::new(store) as Arc<dyn ObjectStore>)
        }};
    }
    let store = match scheme {
        ObjectStoreScheme::AmazonS3 => {
            build!(
                AmazonS3Builder,
                "AWS_",
                AWS_CREDENTIALS,
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        }
        ObjectStoreScheme::GoogleCloudStorage => {
            build!(
                GoogleCloudStorageBuilder,
                "GOOGLE_",
                GOOGLE_CREDENTIALS,
                "GOOGLE_SERVICE_ACCOUNT"
            )
        }
        ObjectStoreScheme::MicrosoftAzure => {
            build!(MicrosoftAzureBuilder, "AZURE_", AZURE_CREDENTIALS, "AZURE_STORAGE_ACCOUNT_KEY")
        }
        _ => return Err(unknown()),
    };
    let refused = |cause| {
        Error::invalid(format!("the settings for {url} are wrong: {}", settings.describe(&cause)))
    };
    Ok((store.map_err(refused)?, prefix))
}

fn no_credentials(url: &BucketUrl, usual: &str) -> Error {
    Error::invalid(format!(
        "there are no credentials for {url}: set {usual}, or set {CREDENTIALS_SETTING}=instance to \
         take them from this machine's metadata service"
    ))
}

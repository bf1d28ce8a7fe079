//! Takes the secrets out of messages that are kept, or shown to operators.

use crate::v1;

pub trait Redact: Sized {
    fn redact(&mut self);

    #[must_use]
    fn redacted(mut self) -> Self {
        self.redact();
        self
    }
}

impl<T: Redact> Redact for Option<T> {
    fn redact(&mut self) {
        self.iter_mut().for_each(T::redact);
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn redact(&mut self) {
        self.iter_mut().for_each(T::redact);
    }
}

impl<K, T: Redact> Redact for std::collections::BTreeMap<K, T> {
    fn redact(&mut self) {
        self.values_mut().for_each(T::redact);
    }
}

impl<T: Redact> Redact for Box<T> {
    fn redact(&mut self) {
        T::redact(self);
    }
}

impl Redact for v1::secret::Value {
    fn redact(&mut self) {
        self.data.clear();
    }
}

impl Redact for v1::Credential {
    fn redact(&mut self) {
        self.secret = None;
    }
}

/// Each of these messages may have a secret somewhere below the fields named.
macro_rules! holds_secrets {
    ($($message:ty => $($field:ident),+;)+) => {$(
        impl Redact for $message {
            #[allow(deprecated, reason = "a deprecated field holds a secret all the same")]
            fn redact(&mut self) {
                $(self.$field.redact();)+
            }
        }
    )+};
}

holds_secrets! {
    v1::Secret => value;
    v1::environment::Variable => secret;
    v1::Environment => variables;
    v1::CommandInfo => environment;
    v1::image::Docker => config, credential;
    v1::Image => docker;
    v1::volume::source::csi_volume::StaticProvisioning => node_stage_secrets, node_publish_secrets;
    v1::volume::source::CsiVolume => static_provisioning;
    v1::volume::Source => secret, csi_volume;
    v1::Volume => image, source;
    v1::container_info::MesosInfo => image;
    v1::ContainerInfo => mesos, volumes;
    v1::ExecutorInfo => command, container;
    v1::HealthCheck => command;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::wire::{from_json_value, to_json_value};

    #[test]
    fn no_secret_is_left_in_an_executor() {
        let secret = json!({"type": "VALUE", "value": {"data": "bWFya2Vy"}});
        let docker = json!({"name": "n", "config": secret, "credential": {"principal": "p", "secret": "bWFya2Vy"}});
        let image = json!({"type": "DOCKER", "docker": docker});
        let volume = json!({"mode": "RO", "container_path": "v", "image": image, "source": {"secret": secret}});
        let info = json!({
            "executor_id": {"value": "e"},
            "command": {"environment": {"variables": [{"name": "TOKEN", "type": "SECRET", "secret": secret}]}},
            "container": {"type": "MESOS", "mesos": {"image": image}, "volumes": [volume]},
        });
        let info: v1::ExecutorInfo = from_json_value(&info).unwrap();
        let count = |info: &v1::ExecutorInfo| to_json_value(info).to_string().matches("bWFya2Vy").count();
        assert_eq!((count(&info), count(&info.redacted())), (6, 0));
    }
}

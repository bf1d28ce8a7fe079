//! `docker/runtime`: runs a container with the entrypoint, variables and working directory of its image.

use std::path::Path;

use crate::catalogue::Kind;
use crate::{Result, Setup, Subject, filesystem, rule};

pub const KIND: Kind = Kind::new("docker/runtime", |_| rule(prepare))
    .brings(&[filesystem::NAME])
    .provides("An image", |info| info.mesos.as_ref().is_some_and(|mesos| mesos.image.is_some()));

fn prepare(container: &Subject, setup: &mut Setup) -> Result<()> {
    let Some(image) = &container.image else { return Ok(()) };
    setup.environment.extend(image.environment.clone());
    let working_dir = image.working_dir.as_ref().filter(|folder| !folder.as_os_str().is_empty());
    setup.working_dir = working_dir.map(|folder| Path::new("/").join(folder));
    // With no entrypoint, the first word of the default command takes its place.
    let (program, arguments) = image.cmd.split_at(usize::from(image.entrypoint.is_empty()).min(image.cmd.len()));
    (setup.entrypoint, setup.default_arguments) = ([&image.entrypoint, program].concat(), arguments.to_vec());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Image, Settings};

    #[test]
    fn a_tasks_arguments_replace_the_images() {
        let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        for (entrypoint, cmd, arguments, expected) in [
            ("", "", "a", None),
            ("", "c1 c2", "", Some("c1 c2")),
            ("", "c1 c2", "a", Some("c1 a")),
            ("e1 e2", "", "", Some("e1 e2")),
            ("e1 e2", "c1 c2", "", Some("e1 e2 c1 c2")),
            ("e1 e2", "c1 c2", "a", Some("e1 e2 a")),
        ] {
            let image = Some(Image { entrypoint: words(entrypoint), cmd: words(cmd), ..Image::default() });
            let setup = KIND.try_on(&Settings::default(), &Subject { image, ..Subject::default() }).unwrap();
            assert_eq!(setup.default_command(&words(arguments)), expected.map(words));
        }
    }
}

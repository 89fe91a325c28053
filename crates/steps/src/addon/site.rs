//! An add-on as the cluster has it now, and how it is removed.

use super::inventory::Inventory;
use crate::kubernetes::Server;
use crate::owner::{Deletion, Owner};
use crate::release::{Release, Removal};
use crate::teardown::Teardown;
use crate::{Context, Result, cascade};
use butler_model::{Consequence, StepId};

pub struct Site<'a> {
    name: &'a str,
    pub server: Server<'a>,
    pub inventory: Inventory<'a>,
    pub release: Option<Release<'a>>,
    /// By Flux.
    pub is_taken_over: bool,
}

impl<'a> Site<'a> {
    /// `namespace` is that of its release, if it is a chart.
    pub async fn read(
        cx: &Context,
        server: Server<'a>,
        name: &'a str,
        namespace: Option<&'a str>,
    ) -> Result<Self> {
        let release = namespace.map(|namespace| Release {
            server,
            namespace,
            name,
        });
        let inventory = Inventory::read(server, name).await?;
        let mut is_taken_over = inventory.is_flux_managed();
        if let Some(release) = release {
            is_taken_over |= release.owner(cx).await? == Some(Owner::Flux);
        }
        Ok(Self {
            name,
            server,
            inventory,
            release,
            is_taken_over,
        })
    }

    /// The release goes first: it may hold objects of the kinds that the inventory defines.
    pub async fn removal(self, cx: &Context) -> Result<Removal> {
        if self.is_taken_over {
            return Ok(Removal::Objects(self.inventory.forget()));
        }
        if let Some(release) = self.release {
            match release.removal(cx).await? {
                Removal::Objects(None) => {}
                Removal::Left(_) => return Ok(Removal::Objects(self.inventory.forget())),
                removal => {
                    // Helm would not wait for these, and their operator may be the next to go.
                    let mut custom = release.objects().await?;
                    custom.retain(|it| it.id.kind.is_custom() && !it.is_kept());
                    return Ok(match Teardown::delete(custom) {
                        None => removal,
                        stage => Removal::Objects(stage),
                    });
                }
            }
        }
        self.inventory.teardown().await.map(Removal::Objects)
    }

    /// The add-on itself, unless it is another's by now, and the data that would go with it.
    pub async fn removal_cost(self, cx: &Context, step: &StepId) -> Result<Vec<Consequence>> {
        let Self { name, server, .. } = self;
        let mut doomed = self.inventory.doomed();
        match self.release {
            _ if self.is_taken_over => return Ok(Vec::new()),
            Some(release) => match release.doomed(cx).await? {
                Some(objects) => doomed.extend(objects),
                None => return Ok(Vec::new()),
            },
            None => {}
        }
        let mut cost = vec![Consequence::erases(
            step,
            name,
            format!("the add-on {name}"),
        )];
        let deletion = Deletion::sort(server, doomed, name).await?;
        cost.extend(deletion.erasures(server, step, name).await?);
        cost.extend(cascade::unsettled(cx, step));
        Ok(cost)
    }
}

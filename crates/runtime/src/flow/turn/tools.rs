//! Which tools and transfers the next call offers, and on which model.

use super::{Turn, may_give_answer};
use crate::base::amount::Resource;
use crate::base::stop::StopKind;
use crate::effects::Layout;
use crate::model::ToolSpec;
use crate::report::Withheld;

impl Turn<'_, '_> {
    /// A call whose reply is on record is laid out as it was then, whatever the budget and the model are now.
    pub(super) fn lay_out_tools(&mut self) {
        let lookahead = self.branch.effects.lookahead();
        match lookahead.and_then(|lookahead| lookahead.layout()) {
            Some(recorded) => self.lay_out_as(recorded),
            None => self.lay_out_anew(),
        }

        if self.prompt.layout.is_cheaper {
            self.branch.tally.degrade(StopKind::Cost);
        }
        if let Some(cap) = self.prompt.layout.landing {
            self.branch.tally.degrade(cap);
            self.branch.effects.telemetry.landing_softly(cap);
            self.owes_tool_call = false;
        }

        let settings = &self.node.data;
        let has_tools = !self.prompt.tools().is_empty();
        self.prompt.tool_required = has_tools && (settings.must_handoff || self.owes_tool_call);

        let may_answer = may_give_answer(self.branch, self.id) && settings.output_schema.is_none();
        let telemetry = &mut self.branch.effects.telemetry;
        telemetry.may_write_answer = may_answer;
        telemetry.writes_answer = may_answer && !has_tools;
    }

    fn lay_out_as(&mut self, recorded: Layout) {
        if recorded.was_at_depth_cap {
            self.offer.close_all(Withheld::Depth);
        }
        self.prompt.layout = recorded;
        self.set_tools();
    }

    fn lay_out_anew(&mut self) {
        self.prompt.layout = Layout {
            has_no_tools: !self.can_call_tools(self.prompt.model()),
            was_at_depth_cap: self.offer.withholds(Withheld::Depth),
            landing: None,
            is_cheaper: self.prompt.layout.is_cheaper,
        };
        self.set_tools();

        // A landing is judged by the size of the call with all its tools.
        if let Some(resource) = self.land_softly() {
            self.prompt.layout.has_no_tools = !self.can_call_tools(self.prompt.model());
            self.prompt.layout.landing = Some(resource.kind());
            self.set_tools();
        }
    }

    /// Gives the prompt the tools that its layout allows.
    fn set_tools(&mut self) {
        let mut tools: Vec<ToolSpec> = Vec::new();

        if self.prompt.layout.landing.is_some() {
            self.offer.close_all(Withheld::SoftLanding);
        } else {
            let own = self.node.data.own_tools().iter();
            tools.extend(own.map(|tool| tool.spec.clone()));
        }

        let open = self.offer.open(self.branch.plan.graph());
        tools.extend(open.filter_map(|(_, edge)| edge.data.tool.clone()));

        let position = &self.branch.position;
        if let Some(exit) = &position.loop_exit
            && self.node.data.is_agent()
            && !position.exits_loop
        {
            tools.push(exit.tool.clone());
        }

        if self.prompt.layout.has_no_tools {
            tools.clear();
        }
        self.prompt.set_tools(tools);
    }

    /// Near a cost cap, moves to the cheaper model. Names the resource for which tools must be withheld, if there is one.
    fn land_softly(&mut self) -> Option<Resource> {
        let effects = &self.branch.effects;
        let landing = effects.limits().soft_landing.as_ref()?;

        // This call, the one that a tool or a handoff would lead to, and those that cannot be avoided.
        let calls = self.branch.calls_owed_after(self.id).saturating_add(2);
        let mut short = effects.short_of(&mut self.prompt, calls, landing.at)?;

        if short == Resource::Cost
            && let Some(alias) = &landing.model
            && let Some(cheaper) = self.branch.plan.alias(alias)
            && (self.can_call_tools(cheaper) || self.prompt.tools().is_empty())
        {
            self.prompt.switch_to(cheaper);
            self.prompt.layout.is_cheaper = true;
            short = effects.short_of(&mut self.prompt, calls, 1.0)?;
        }

        let settings = &self.node.data;
        let could_go_on = !settings.own_tools().is_empty() || self.offer.has_open_edge();
        (could_go_on && !settings.must_handoff).then_some(short)
    }

    fn can_call_tools(&self, model: usize) -> bool {
        self.branch.plan.models[model].config.info.tools
    }

    /// A sentence for a model that must be reminded.
    pub(super) fn what_is_offered(&self) -> String {
        let names: Vec<&str> = self
            .prompt
            .tools()
            .iter()
            .filter(|tool| self.prompt.offers(tool))
            .map(ToolSpec::name)
            .collect();
        if names.is_empty() {
            "No tool is available: answer directly.".into()
        } else {
            format!("You can call: {}.", names.join(", "))
        }
    }
}

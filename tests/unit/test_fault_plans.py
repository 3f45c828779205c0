"""What the campaign of faults covers."""

from tests.faults import plans
from tests.faults.faults import BY_NAME


def test_a_full_campaign_has_every_fault_on_every_backend_that_it_applies_to():
    campaign = [plans.plan(1, number, with_vm=True) for number in range(1000)]
    wanted = {(fault, mode) for fault, modes in plans.FAULTS.items() for mode in modes}
    assert wanted <= {(plan.fault, plan.mode) for plan in campaign}
    assert {plan.fault for plan in campaign} == BY_NAME.keys() - {"none"}
    assert campaign != [plans.plan(2, number, with_vm=True) for number in range(1000)]

#include "vmm/probe/patch.h"

int patch_look(struct text *text, const struct callsite *site, const struct exo_ops *ops,
	       gva_t ops_address, struct patch_view *out)
{
	const struct arch *arch = kernel_arch(text->kernel);
	uint8_t *own = out->bytes + PATCH_BEFORE;
	/* Only a site of four bytes has an instruction of its own before it. */
	size_t before = site->size == 4 ? PATCH_BEFORE : 0;
	bool journalled = ops->address == site->address && ops->size == site->size;

	*out = (struct patch_view){ .branch = BRANCH_UNKNOWN };
	if (!site->size)
		return 0;
	if (text_read(text, site->address - before, own - before, before + site->size) ||
	    (site->literal && text_read(text, site->literal, &out->guest_ops, sizeof(gva_t))))
		return -1;
	out->literal_is_ours = site->literal && out->guest_ops == ops_address;
	/* Where we and the guest write the same instruction, the literal tells whose it is. */
	out->text_is_ours = journalled && !memcmp(own, ops->patched, site->size) &&
			    (out->literal_is_ours || !site->only_reaches_ftrace);
	if (out->text_is_ours)
		memcpy(own, ops->original, site->size);
	if (out->literal_is_ours)
		out->guest_ops = ops->guest_ops;
	out->branch = arch->callsites->decode(site, own, &out->target);
	return 0;
}

int patch_lift(struct text *text, const struct callsite *site, const struct patch_view *view)
{
	if (view->text_is_ours &&
	    text_write(text, site->address, view->bytes + PATCH_BEFORE, site->size))
		return -1;
	if (!view->literal_is_ours)
		return 0;
	if (view->text_is_ours)
		text_tie(text);
	return text_write(text, site->literal, &view->guest_ops, sizeof(gva_t));
}

/* The guest's own restore knows a literal only by the instruction that goes with it. */
int patch_plant(struct text *text, const struct callsite *site, const struct patch_view *view,
		gva_t ops_address, const uint8_t *bytes)
{
	bool needs_literal = site->literal && !view->literal_is_ours;

	if (needs_literal && text_write(text, site->literal, &ops_address, sizeof(ops_address)))
		return -1;
	if (view->text_is_ours)
		return 0;
	if (needs_literal)
		text_tie(text);
	return text_write(text, site->address, bytes, site->size);
}

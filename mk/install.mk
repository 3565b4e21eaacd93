# `make install`, `make uninstall` and `make deb`.

PREFIX ?= /usr/local
INSTALL ?= install
SHARE = $(PREFIX)/share
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),/etc,$(PREFIX)/etc)
DEFAULT_CONF = $(DESTDIR)$(SYSCONFDIR)/exotrace/default.conf
TEMPLATES := exotrace.pc exotrace@.service
MAN_PAGES := $(BUILD)/man/vmm.1 $(BUILD)/man/vmmctl.1

$(BUILD)/man/vmm.1: docs/cli.md
$(BUILD)/man/vmm.1: SUMMARY := trace the kernel functions of a virtual machine from outside
$(BUILD)/man/vmmctl.1: docs/control.md
$(BUILD)/man/vmmctl.1: SUMMARY := attach tracers to a running vmm, and inspect its guest
$(MAN_PAGES): packaging/man.awk Makefile
	@mkdir -p $(@D)
	awk -v name=$(basename $(@F)) -v summary='$(SUMMARY)' -v version=$(VERSION) \
		-f packaging/man.awk $(filter %.md,$^) >$@

# Calls $(1) with a mode, a source and a destination for each installed file.
define each_installed
$(call $(1),755,$(BUILD)/vmm,$(PREFIX)/bin/vmm)
$(call $(1),755,$(BUILD)/vmmctl,$(PREFIX)/bin/vmmctl)
$(call $(1),644,proto/exotrace.h,$(PREFIX)/include/exotrace.h)
$(call $(1),644,$(BUILD)/exotrace.pc,$(PREFIX)/lib/pkgconfig/exotrace.pc)
$(call $(1),644,$(BUILD)/exotrace@.service,$(PREFIX)/lib/systemd/system/exotrace@.service)
$(call $(1),755,packaging/service,$(PREFIX)/lib/exotrace/service)
$(call $(1),644,proto/exotrace.schema.json,$(SHARE)/exotrace/exotrace.schema.json)
$(call $(1),644,$(BUILD)/man/vmm.1,$(SHARE)/man/man1/vmm.1)
$(call $(1),644,$(BUILD)/man/vmmctl.1,$(SHARE)/man/man1/vmmctl.1)
$(call $(1),644,packaging/completion.bash,$(SHARE)/bash-completion/completions/vmm)
$(call $(1),644,packaging/completion.bash,$(SHARE)/bash-completion/completions/vmmctl)
$(call $(1),644,LICENSE,$(SHARE)/doc/exotrace/copyright)
$(foreach page,$(wildcard README.md docs/*.md),
$(call $(1),644,$(page),$(SHARE)/doc/exotrace/$(page)))
endef
install_file = $(INSTALL) -D -m $(1) $(2) '$(DESTDIR)$(3)'
remove_file = rm -f '$(DESTDIR)$(3)'

.PHONY: install uninstall deb
# Templates are filled in afresh, since PREFIX may differ from the last time. A default.conf that
# someone has changed is neither replaced nor removed.
install: $(BUILD)/vmm $(BUILD)/vmmctl $(MAN_PAGES)
	@rm -f $(TEMPLATES:%=$(BUILD)/%)
	for file in $(TEMPLATES); do \
		sed 's|@PREFIX@|$(PREFIX)|; s|@SYSCONFDIR@|$(SYSCONFDIR)|; s|@VERSION@|$(VERSION)|' \
			packaging/$$file.in >$(BUILD)/$$file || exit; \
	done
	$(call each_installed,install_file)
	[ -e '$(DEFAULT_CONF)' ] || $(INSTALL) -D -m 644 packaging/default.conf '$(DEFAULT_CONF)'

uninstall:
	$(call each_installed,remove_file)
	! cmp -s packaging/default.conf '$(DEFAULT_CONF)' || rm '$(DEFAULT_CONF)'

deb: $(BUILD)/vmm $(BUILD)/vmmctl $(MAN_PAGES)
	rm -rf $(BUILD)/deb
	+$(MAKE) -s install PREFIX=/usr DESTDIR=$(BUILD)/deb/debian/exotrace
	packaging/build-deb $(BUILD)/deb $(VERSION) $(BUILD)

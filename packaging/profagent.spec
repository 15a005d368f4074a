# Packs the tree that build.sh has staged. Its libraries are wheels, which must not be stripped or recompiled.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w3.gzdio

Name: profagent
Version: %{package_version}
Release: %{package_release}
Summary: %{package_summary}
License: Unspecified
AutoReqProv: no
Requires: %{package_python}

%description
%{package_summary}.

%install
mkdir -p %{buildroot}
cp -a %{stage}/. %{buildroot}

%post -f %{packaging}/after-install.sh

%preun -f %{packaging}/before-remove.sh

%files
%dir /etc/profagent
%config(noreplace) /etc/profagent/profagent.yaml
/usr/bin/profagent
/usr/lib/profagent
/usr/lib/systemd/system/profagent*
/usr/share/bash-completion/completions/profagent
/usr/share/zsh/site-functions/_profagent
/usr/share/man/man1/profagent.1.gz
/usr/share/doc/profagent

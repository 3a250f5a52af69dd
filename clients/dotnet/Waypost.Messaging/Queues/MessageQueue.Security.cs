namespace Waypost.Messaging;

// MSMQ's settings for who may use a queue. What would widen access has no effect, and what would narrow it is refused.
public partial class MessageQueue
{
    /// <summary>Has no effect: the sending machine is always authenticated.</summary>
    public bool Authenticate { get; set; }

    /// <summary>Has no effect: links between nodes are always encrypted.</summary>
    public EncryptionRequired EncryptionRequired { get; set; } = EncryptionRequired.Optional;

    /// <summary>Granting has no effect, since tokens give the rights. Taking a right away is refused.</summary>
    public void SetPermissions(string user, MessageQueueAccessRights rights, AccessControlEntryType entryType = AccessControlEntryType.Allow) =>
        SetPermissions(new MessageQueueAccessControlEntry(new(user), rights, entryType));

    /// <inheritdoc cref="SetPermissions(string, MessageQueueAccessRights, AccessControlEntryType)"/>
    public void SetPermissions(MessageQueueAccessControlEntry ace) => RefuseRestriction(ace);

    /// <inheritdoc cref="SetPermissions(string, MessageQueueAccessRights, AccessControlEntryType)"/>
    public void SetPermissions(AccessControlList dacl) => dacl.Cast<AccessControlEntry>().ToList().ForEach(RefuseRestriction);

    /// <summary>Has no effect, since the grants that it would take back had none.</summary>
    public void ResetPermissions()
    {
    }

    private static void RefuseRestriction(AccessControlEntry entry)
    {
        var givesAll = entry.GenericAccessRights.HasFlag(GenericAccessRights.All)
            || entry is MessageQueueAccessControlEntry { MessageQueueAccessRights: MessageQueueAccessRights.FullControl };
        if (entry.EntryType != AccessControlEntryType.Allow && !(entry.EntryType == AccessControlEntryType.Set && givesAll))
        {
            throw new NotSupportedException(
                $"a queue has no access list to restrict {entry.Trustee?.Name} in; use `waypost token create` and `waypost queue set --allow-send`");
        }
    }
}

// MSMQ's access lists, which a program's set-up code fills. Tokens give the rights in Waypost.
using System.Collections;

namespace Waypost.Messaging;

public enum AccessControlEntryType { Allow = 1, Set = 2, Deny = 3, Revoke = 4 }

[Flags]
public enum MessageQueueAccessRights
{
    DeleteMessage = 0x1,
    PeekMessage = 0x2,
    WriteMessage = 0x4,
    DeleteJournalMessage = 0x8,
    SetQueueProperties = 0x10,
    GetQueueProperties = 0x20,
    DeleteQueue = 0x10000,
    GetQueuePermissions = 0x20000,
    ChangeQueuePermissions = 0x40000,
    TakeQueueOwnership = 0x80000,
    ReceiveMessage = DeleteMessage | PeekMessage,
    ReceiveJournalMessage = DeleteJournalMessage | PeekMessage,
    GenericRead = GetQueueProperties | GetQueuePermissions | ReceiveMessage | ReceiveJournalMessage,
    GenericWrite = GetQueueProperties | GetQueuePermissions | WriteMessage,
    FullControl = 0xF003F,
}

[Flags]
public enum GenericAccessRights { None = 0, All = 1 << 28, Execute = 1 << 29, Write = 1 << 30, Read = 1 << 31 }

[Flags]
public enum StandardAccessRights
{
    None = 0,
    Delete = 0x10000,
    ReadSecurity = 0x20000,
    WriteSecurity = 0x40000,
    ModifyOwner = 0x80000,
    Synchronize = 0x100000,
    Read = ReadSecurity,
    Write = ReadSecurity,
    Execute = ReadSecurity,
    Required = Delete | WriteSecurity | ModifyOwner,
    All = Required | ReadSecurity | Synchronize,
}

public enum TrusteeType { Unknown, User, Group, Domain, Alias, Computer }

public class Trustee(string? name, string? systemName = null, TrusteeType trusteeType = TrusteeType.Unknown)
{
    public Trustee()
        : this(null)
    {
    }

    public string? Name { get; set; } = name;

    public string? SystemName { get; set; } = systemName;

    public TrusteeType TrusteeType { get; set; } = trusteeType;
}

public class AccessControlEntry(Trustee? trustee, GenericAccessRights genericAccessRights, StandardAccessRights standardAccessRights, AccessControlEntryType entryType)
{
    public AccessControlEntry(Trustee? trustee = null)
        : this(trustee, GenericAccessRights.All, StandardAccessRights.All, AccessControlEntryType.Allow)
    {
    }

    public Trustee? Trustee { get; set; } = trustee;

    public GenericAccessRights GenericAccessRights { get; set; } = genericAccessRights;

    public StandardAccessRights StandardAccessRights { get; set; } = standardAccessRights;

    public AccessControlEntryType EntryType { get; set; } = entryType;

    protected int CustomAccessRights { get; set; }
}

public class MessageQueueAccessControlEntry : AccessControlEntry
{
    public MessageQueueAccessControlEntry(Trustee trustee, MessageQueueAccessRights rights, AccessControlEntryType entryType = AccessControlEntryType.Allow)
        : base(trustee, GenericAccessRights.None, StandardAccessRights.None, entryType) => MessageQueueAccessRights = rights;

    public MessageQueueAccessRights MessageQueueAccessRights
    {
        get => (MessageQueueAccessRights)CustomAccessRights;
        set => CustomAccessRights = (int)value;
    }
}

#pragma warning disable CA1010 // System.Messaging's list is not generic.
public class AccessControlList : CollectionBase
#pragma warning restore CA1010
{
    public int Add(AccessControlEntry entry) => List.Add(entry);

    public bool Contains(AccessControlEntry entry) => List.Contains(entry);

    public void CopyTo(AccessControlEntry[] array, int index) => List.CopyTo(array, index);

    public int IndexOf(AccessControlEntry entry) => List.IndexOf(entry);

    public void Insert(int index, AccessControlEntry entry) => List.Insert(index, entry);

    public void Remove(AccessControlEntry entry) => List.Remove(entry);
}

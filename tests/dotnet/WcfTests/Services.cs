using System.Runtime.Serialization;
using System.ServiceModel;
using System.ServiceModel.Channels;

namespace Tests;

[DataContract]
[KnownType(typeof(Card))]
public class Payment
{
    [DataMember]
    public DateTime Day { get; set; }
}

[DataContract]
public sealed class Card : Payment;

[ServiceContract]
public interface ITill
{
    [OperationContract(IsOneWay = true)]
    void Ring(string item);

    [OperationContract(IsOneWay = true)]
    void RingInScope(string item);

    [OperationContract(IsOneWay = true)]
    void Pay(Payment payment, int cents);
}

/// <summary>Sends or receives any message.</summary>
[ServiceContract]
public interface IUntyped
{
    [OperationContract(IsOneWay = true, Action = "*")]
    void Take(Message message);
}

/// <summary>Does what the running test has put in <see cref="Handle"/>.</summary>
public class Till : ITill
{
    public static Action<string> Handle { get; set; } = _ => { };

    public void Ring(string item) => Handle(item);

    [OperationBehavior(TransactionScopeRequired = true)]
    public void RingInScope(string item) => Handle(item);

    public void Pay(Payment payment, int cents) => Handle($"{payment.GetType().Name} {payment.Day.Kind} {cents}");
}

/// <summary>App.config gives it small quotas.</summary>
public sealed class StrictTill : Till;

/// <summary>Its tests give it endpoints.</summary>
[ServiceBehavior(InstanceContextMode = InstanceContextMode.Single, AddressFilterMode = AddressFilterMode.Any)]
public sealed class SingleTill : Till;
